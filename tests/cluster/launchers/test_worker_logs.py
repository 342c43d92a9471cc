"""What the workers of `--launch` print."""

import logging
from unittest import mock

from gpuzarr.cluster.launchers.command import _hide_shutdown_errors
from tests.support.stores import loopback_client


async def beat(dask_worker):
    with mock.patch("distributed.worker.retry_operation", side_effect=ConnectionRefusedError):
        await dask_worker.heartbeat()


def test_a_shutdown_leaves_no_traceback_but_earlier_errors_do(monkeypatch, request):
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    logger, records, handler = logging.getLogger("distributed.worker"), [], logging.Handler("ERROR")
    handler.emit = records.append
    monkeypatch.setattr(logger, "filters", [])
    with loopback_client(processes=False) as client:
        monkeypatch.setattr(logger, "handlers", [handler])
        client.run(beat)
        assert records  # so Dask does log it
        records.clear()
        _hide_shutdown_errors(client)
        client.run(beat)
        logger.error("another fault")
    logger.error("after the workers have closed")
    assert [record.msg for record in records] == ["another fault"]

"""Workers that only hold connections, all in one process: python stand_ins.py COUNT ADDRESS FLAG...

Each costs the scheduler the open files of a real one with a nanny: a registered stream and two more
connections, which stay silent to spare the time of TLS. So this process too needs three for each,
as a launcher such as mpirun does.
"""

import asyncio
import socket
import sys
import time

import dask.config
from distributed import Security
from distributed.comm import connect, get_address_host_port

METRICS = {
    **dict.fromkeys(["managed_bytes", "memory", "cpu", "num_fds"], 0),
    "bandwidth": {"total": 1e8, "workers": {}, "types": {}},
    "spilled_bytes": {"memory": 0, "disk": 0},
    "digests_total_since_heartbeat": {},
}


async def stand_in(number, address, arguments, turns):
    async with turns:
        stream = await connect(address, **arguments)
        others = [socket.create_connection(get_address_host_port(address)) for _ in range(2)]
        name = f"stand-in-{number}"
        await stream.write(
            {
                "op": "register-worker",
                "reply": False,
                "address": stream.local_address,  # a name alone, as it takes no calls
                "status": "running",
                "nthreads": 1,
                **dict.fromkeys(["name", "server_id", "stimulus_id"], name),
                **{key: {} for key in ("resources", "services", "extra")},
                **dict.fromkeys(["nanny", "local_directory"]),
                "now": time.time(),
                "memory_limit": 0,
                "metrics": METRICS,
                "versions": {},
            }
        )
        assert (await stream.read())["status"] == "OK"
    await stream.read()  # which tells it to close
    stream.abort()
    for other in others:
        other.close()


async def main(count, address, *flags):
    [key] = [flag.partition("=")[2] for flag in flags if flag.startswith("--tls-key=")]
    security = Security(tls_ca_file=key, tls_worker_cert=key, tls_worker_key=key)
    arguments, turns = security.get_connection_args("worker"), asyncio.Semaphore(32)
    workers = [stand_in(number, address, arguments, turns) for number in range(int(count))]
    # Like real workers, the others keep their connections if one fails, as for want of open files.
    for failure in filter(None, await asyncio.gather(*workers, return_exceptions=True)):
        raise failure


if __name__ == "__main__":
    dask.config.set({"distributed.comm.timeouts.connect": 120})
    asyncio.run(main(*sys.argv[1:]))

"""Against Azurite, Microsoft's own emulator, if GPUZARR_TEST_AZURITE names its `azurite-blob`."""

import base64
import email.utils
import hmac
import io
import os
import re
import subprocess
import urllib.request

import numpy as np
import pytest

import gpuzarr
from gpuzarr.storage.locations import folder_at
from gpuzarr.storage.obstores import folder as obstore_folder
from tests.support import awkward
from tests.support.object_servers import endpoints

PROGRAM = os.environ.get("GPUZARR_TEST_AZURITE")
ACCOUNT, KEY = "account", b"a dummy key"
pytestmark = pytest.mark.skipif(not PROGRAM, reason="GPUZARR_TEST_AZURITE is not set")


def make_container(url):
    """obstore has no request for that."""
    headers = {"x-ms-date": email.utils.formatdate(usegmt=True), "x-ms-version": "2021-08-06"}
    lines = ["PUT", *[""] * 11, *map(":".join, headers.items())]
    text = "\n".join([*lines, f"/{ACCOUNT}/{ACCOUNT}/bucket", "restype:container"])
    signature = base64.b64encode(hmac.digest(KEY, text.encode(), "sha256")).decode()
    headers["Authorization"] = f"SharedKey {ACCOUNT}:{signature}"
    request = urllib.request.Request(f"{url}/bucket?restype=container", None, headers, method="PUT")
    urllib.request.urlopen(request).close()


@pytest.fixture(scope="module", autouse=True)
def azurite(tmp_path_factory):
    key = base64.b64encode(KEY).decode()
    flags = "--blobHost 127.0.0.1 --blobPort 0 --inMemoryPersistence --disableTelemetry --silent"
    with subprocess.Popen(
        [PROGRAM, *flags.split(), "--skipApiVersionCheck"],
        cwd=tmp_path_factory.mktemp("azurite"),
        env=os.environ | {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{key}"},
        stdout=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            found = (re.search(r"listens on (http://127\.0\.0\.1:\d+)", t) for t in server.stdout)
            url = f"{next(filter(None, found))[1]}/{ACCOUNT}"
            with endpoints(url, ACCOUNT, key):
                make_container(url)
                yield
        finally:
            server.kill()


def test_only_one_of_two_rivals_creates_an_object():
    folder = folder_at("az://bucket/rivals", "target")
    folder.create("lock", b"one")
    folder.create("lock", b"one")  # as when a request is sent twice
    with pytest.raises(FileExistsError):
        folder.create("lock", b"two")
    assert folder.read("lock", last=2) == b"ne"


def test_worker_processes_write_a_store_that_verifies_and_is_replaced(source, monkeypatch):
    url = "az://bucket/a b/out"
    report = gpuzarr.compress_store(source, url, lossless=True, shards=(1, 8, 96), workers=2)
    assert report.arrays[0].objects == 320  # more than one batch of deletions
    assert gpuzarr.verify_store(url, source).ok
    monkeypatch.setattr(obstore_folder, "_PART_BYTES", 100_000)
    gpuzarr.decompress_store(url, "az://bucket/back.npy")
    content = folder_at("az://bucket", "source").read("back.npy")
    np.testing.assert_array_equal(np.load(io.BytesIO(content)), np.load(source))
    gpuzarr.compress_store(awkward.field((4, 4)), url, abs_error=1, overwrite=True)
    keys = sorted(entry.key for entry in folder_at(url, "source").walk())
    assert keys == [".gpuzarr.json", "c/0/0", "zarr.json"]


def test_a_wrong_key_is_explained():
    with pytest.raises(gpuzarr.GPUZarrError, match="bucket refused access"):
        gpuzarr.verify_store("az://bucket/out", storage_options={"account_key": "d3Jvbmc="})

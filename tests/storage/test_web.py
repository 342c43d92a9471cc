"""http:// and https:// sources, from servers on loopback."""

import datetime
import ipaddress
import shutil
import ssl

import numpy as np
import pytest
import xarray
import zarr
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import gpuzarr
from gpuzarr.storage.obstores import web
from tests.support import awkward
from tests.support.object_servers import Google, Plain, endpoints, serving
from tests.support.stores import contents

VALUES = awkward.field((4, 16, 24))
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture
def site(tmp_path):
    """A folder with a NetCDF file, a sparse store that has a subgroup, and a zip file of that."""
    folder = tmp_path / "site"
    root = zarr.create_group(folder / "in.zarr")
    array = root.create_array("g/a", shape=VALUES.shape, dtype="f4", chunks=(1, 16, 24))
    array[1:] = VALUES[1:]
    zarr.consolidate_metadata(root.store)
    shutil.make_archive(folder / "in", "zip", folder / "in.zarr")
    xarray.Dataset({"a": (("z", "y", "x"), VALUES)}).to_netcdf(folder / "a b.nc")
    return folder


@pytest.fixture
def server(site):
    with serving(Google) as server, endpoints(server.url):
        server.hold("", contents(site))
        server.root = f"{server.url}/bucket"
        yield server


def check_sources(root, site, tmp_path, query=""):
    for name in "a b.nc", "in.zip", "in.zarr/g/a", "in.zarr/":
        url, out = f"{root}/{name.replace(' ', '%20')}{query}", tmp_path / "out"
        report = gpuzarr.compress_store(url, out, lossless=True, overwrite=True)
        assert gpuzarr.verify_store(out, site / name).ok
        assert "secret" not in str(report)
    assert "an array that its consolidated metadata lacks" in str(report)


def test_files_and_stores_are_read_from_a_server_that_takes_only_signed_gets(
    server, site, tmp_path
):
    server.fault = lambda r: None if r.command == "GET" and r.query == {"sig": "secret"} else 403
    check_sources(server.root, site, tmp_path, "?sig=secret")
    server.fault = lambda request: 403
    with pytest.raises(gpuzarr.GPUZarrError, match="refused access") as caught:
        gpuzarr.verify_store(f"{server.root}/in.zip?sig=secret")
    assert "secret" not in str(caught.value)


def test_a_server_without_ranges_serves_small_files_alone(site, tmp_path, monkeypatch):
    with serving(Plain, directory=site) as server, endpoints(server.url):
        check_sources(server.url, site, tmp_path)
        monkeypatch.setattr(web, "MAX_WHOLE_BYTES", 100)
        with pytest.raises(gpuzarr.GPUZarrError, match="sends no ranges"):
            gpuzarr.verify_store(f"{server.url}/in.zip")


def test_an_array_that_zarr_has_opened_over_http_is_a_source(server, site, target):
    array = zarr.open_array(f"{server.root}/in.zarr/g/a", mode="r")
    gpuzarr.compress_store(array, target, lossless=True)
    assert gpuzarr.verify_store(target, site / "in.zarr/g/a").ok


def test_forbidden_means_absent_for_metadata_but_not_for_values(server, tmp_path):
    server.fault = lambda request: None if request.key in server.objects else 403
    with pytest.raises(gpuzarr.GPUZarrError, match="refused access"):
        gpuzarr.compress_store(f"{server.root}/in.zarr", tmp_path / "out", lossless=True)
    gpuzarr.compress_store(VALUES, tmp_path / "full", lossless=True)
    server.hold("full/", contents(tmp_path / "full"))
    assert gpuzarr.verify_store(f"{server.root}/full", VALUES).ok


def test_what_a_web_server_cannot_do_is_refused(server, target):
    with pytest.raises(gpuzarr.GPUZarrError, match="can only be read"):
        gpuzarr.compress_store(VALUES, f"{server.root}/out", lossless=True)
    for name, message in [("in.zarr/g", "no consolidated metadata"), ("absent.nc", "not exist")]:
        with pytest.raises(gpuzarr.GPUZarrError, match=message):
            gpuzarr.compress_store(f"{server.root}/{name}", target, lossless=True)


def test_https_takes_a_certificate_that_it_is_told_to_trust_and_no_other(site, tmp_path, target):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    now, day, pem = datetime.datetime.now(), datetime.timedelta(2), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256()).public_bytes(pem)
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "both.pem").write_bytes(secret + certificate)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "both.pem")
    with serving(Google, tls) as server, endpoints(server.url):
        server.hold("", contents(site))
        url = f"https://127.0.0.1:{server.server_port}/bucket/a b.nc"
        options = {"retry_config": {"max_retries": 0}}
        with pytest.raises(gpuzarr.GPUZarrError, match="InvalidCertificate"):
            gpuzarr.compress_store(url, target, lossless=True, storage_options=options)
        options["client_options"] = {"root_certificate": certificate}
        gpuzarr.compress_store(url, target, lossless=True, storage_options=options)
    np.testing.assert_array_equal(zarr.open_array(target / "a")[...], VALUES)

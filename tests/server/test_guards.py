"""Each request here is one that the server would carry out if its guard were missing."""

import gzip
import json
import shutil
import socket

import httpx
import nibabel
import pytest

from asfosda import Campaign
from tests.support import in_namespace

CASE = "target_000"
PROXIED = {"X-Forwarded-For": "192.0.2.7"}


@pytest.fixture
def key(server, request):
    return Campaign.open(server.studies).grant_access(request.node.name)


@pytest.fixture
def outside(server, tmp_path):
    """A readable scan that is not in the campaign."""
    return shutil.copy(server.studies / f"{CASE}.nii.gz", tmp_path / "outside.nii.gz")


def test_a_client_on_another_machine_needs_a_key(warm, truth):
    setup = "ip link set lo up && ip address add 192.0.2.7/32 dev lo"
    in_namespace("net", setup, "tests.server.remote_client", warm.workspace.studies, truth(CASE).parent)


@pytest.mark.parametrize(
    "headers",
    [
        PROXIED,
        {"X-Forwarded-For": "127.0.0.1"},
        {"Forwarded": "for=192.0.2.7"},
        {"X-Real-IP": "192.0.2.7"},
        {"Via": "1.1 proxy"},
        {"Host": "proxy.example"},
    ],
)
def test_a_proxied_client_does_not_pass_as_local(server, key, headers):
    assert server.http.get("/info/", headers=headers).status_code == 401
    assert server.http.get(f"/key/{key}/info/", headers=headers).status_code == 200
    assert server.http.get(f"/key/{key}/info", headers=headers).headers["location"].endswith(f"/key/{key}/info/")
    assert server.http.get("/info/", headers=headers | {"Authorization": f"Bearer {key}"}).status_code == 200


def test_a_proxy_that_speaks_http_1_0_does_not_pass_as_local(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall(b"GET /info/ HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")
        assert b" 401 " in connection.recv(100)


def test_trust_in_this_machine_can_be_switched_off(server, key):
    Campaign.init(server.studies, trust_local=False)
    try:
        assert [server.http.get(path).status_code for path in ("/info/", f"/key/{key}/info/")] == [401, 200]
    finally:
        Campaign.init(server.studies, trust_local=True)


def test_a_browser_exchanges_the_key_for_a_cookie_until_it_is_revoked(server, key, request):
    with httpx.Client(base_url=server.url, headers=PROXIED, trust_env=False) as browser:
        reply = browser.get(f"/key/{key}/ohif/?a=1", headers={"Accept": "text/html"})
        assert (reply.status_code, reply.headers["location"]) == (303, "/ohif/?a=1")
        assert "HttpOnly" in reply.headers["set-cookie"]
        assert browser.get("/info/").status_code == 200
        Campaign.open(server.studies).revoke_access(request.node.name)
        assert browser.get("/info/").status_code == 401


def test_a_key_is_neither_logged_nor_stored(server, key):
    server.http.post(f"/key/{key}/asfosda/cases/skip?image={CASE}").raise_for_status()
    assert server.http.get(f"/key/{key}/nothing").status_code == 404
    assert server.http.get(f"/key/{key}x/info/").status_code == 401
    assert "/asfosda/cases/skip" in server.log.read_text()
    for path in (server.log, *server.studies.glob(".asfosda/*.*")):
        assert key.encode() not in path.read_bytes()


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example"},
    ],
)
def test_foreign_origins_and_hosts_are_refused(server, key, headers):
    for path in ("/info/", f"/key/{key}/info/"):
        reply = server.http.get(path, headers=headers)
        assert (reply.status_code, reply.headers.get("access-control-allow-origin")) == (403, None)


def test_the_servers_own_pages_may_call_it(server):
    for headers in ({"Origin": server.url}, {"Host": "localhost"}, {"Sec-Fetch-Site": "same-origin"}):
        assert server.http.get("/info/", headers=headers).status_code == 200


def test_no_request_chooses_a_path_on_the_server(server, outside, put_label, truth):
    http, relative = server.http, f"../../{outside.parent.name}/outside"
    scan = {"file": ("a.nii.gz", outside.read_bytes())}
    (server.studies / "link").symlink_to(outside.parent.parent / "linked", target_is_directory=True)
    (outside.parent.parent / "linked").mkdir(exist_ok=True)

    def infer(**params):
        return http.post(f"/infer/asfosda?image={CASE}", data={"params": json.dumps(params)})

    replies = [
        *(
            http.post("/infer/asfosda", params={"image": name})
            for name in (str(outside), relative, f"{relative}.nii.gz")
        ),
        infer(image=str(outside)),
        infer(result_extension="/../../x.nii"),
        infer(save_label=True, label_tag="final"),
        http.post("/infer/asfosda", params={"session_id": "*"}),
        http.post("/infer/wsi/asfosda", params={"image": str(outside)}),
        http.post("/batch/infer/asfosda", json={"images": [str(outside)]}),
        http.post("/batch/infer/asfosda", json={"label_tag": "final"}),
        http.post("/train/asfosda", json={"bundle_path": str(outside.parent)}),
        http.get("/datastore/image", params={"image": str(outside)}),
        http.get("/datastore/label", params={"label": CASE, "tag": ".."}),
        put_label(CASE, truth(CASE), tag="../../.."),
        *(
            http.put("/datastore/image", params={"image": name}, files=scan)
            for name in (
                "../escaped",
                str(outside.with_name("escaped")),
                "labels/final/x",
                ".asfosda/x",
                "link/escaped",
            )
        ),
        http.post("/reload"),
    ]
    assert [reply.request.url for reply in replies if not reply.is_client_error] == []
    assert not list(outside.parent.parent.rglob("escaped*"))


def test_the_weights_cannot_be_replaced(server):
    before = server.http.get("/model/asfosda").content
    assert server.http.put("/model/asfosda", files={"file": ("m.safetensors", b"weights")}).status_code == 403
    assert server.http.delete("/model/asfosda").status_code == 403
    assert server.http.get("/model/asfosda").content == before


def test_uploads_past_the_limits_are_refused(server, put_label, truth, tmp_path):
    (tmp_path / "long.nii").write_bytes(bytes(2_100_000))
    assert put_label(CASE, tmp_path / "long.nii").status_code == 413

    request = server.http.build_request(
        "PUT", f"/datastore/label?image={CASE}", files={"label": ("a.nii", bytes(2_100_000))}
    )
    unannounced = server.http.put(
        request.url, content=iter([request.read()]), headers={"Content-Type": request.headers["Content-Type"]}
    )
    assert unannounced.status_code == 413

    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    header.set_sform(nibabel.load(truth(CASE)).affine)
    (tmp_path / "wide.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4)))
    assert put_label(CASE, tmp_path / "wide.nii.gz").status_code == 413
    assert server.http.post("/activelearning/asfosda", json={"client_id": "x" * 1_100_000}).status_code == 413

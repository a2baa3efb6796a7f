"""Run by test_guards in a network namespace of its own, where 192.0.2.7 stands for another machine."""

import sys
from pathlib import Path

import httpx
from monailabel.client import MONAILabelClient

from asfosda import Campaign
from benchmarks.harness import Server

studies, truth = map(Path, sys.argv[1:])
campaign = Campaign.open(studies)
with Server(studies) as server:
    remote = httpx.Client(base_url=server.url, transport=httpx.HTTPTransport(local_address="192.0.2.7"))
    assert server.http.get("/info/").status_code == 200
    pages = ("/asfosda/", "/asfosda/case?image=target_000", "/asfosda/slice?image=target_000&index=0", "/ohif/", "/")
    for path in ("/info/", "/datastore/image?image=target_000", "/key/asf_guess/info/", *pages):
        assert remote.get(path, headers={"Host": "localhost"}).status_code == 401, path

    prefix = f"/key/{campaign.grant_access('reader 1')}"
    sample = remote.post(f"{prefix}/activelearning/asfosda").json()
    assert "path" not in sample
    scan = remote.get(f"{prefix}/datastore/image", params={"image": sample["id"]}).content
    assert scan == (studies / f"{sample['id']}.nii.gz").read_bytes()
    MONAILabelClient(server.url + prefix).save_label(sample["id"], str(truth / f"{sample['id']}.nii.gz"))
    assert [event["who"] for event in campaign.history(case=sample["id"])] == ["reader 1", "reader 1"]

    campaign.revoke_access("reader 1")
    assert remote.get(f"{prefix}/info/").status_code == 401

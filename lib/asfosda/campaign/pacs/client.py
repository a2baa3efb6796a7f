"""The PACS, over DICOMweb. Credentials come from the environment, and no message or log ever holds them."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import requests
from dicomweb_client import DICOMwebClient
from pydicom import Dataset
from pydicom.errors import InvalidDicomError
from requests.adapters import HTTPAdapter

from asfosda.campaign.pacs.series import TAGS, address
from asfosda.errors import PacsDownError, PacsError
from asfosda.store.workspace import Workspace

PAGE = 500
AS_STORED = (("application/dicom", "*"),)
REFUSED = (401, 403, 405)
BUSY = (408, 429, 502, 503, 504)

logging.getLogger("dicomweb_client").setLevel(logging.ERROR)  # It would log every request.


def _from_environment(name: str) -> str | None:
    return os.environ.get(f"ASFOSDA_PACS_{name}") or os.environ.get(f"MONAI_LABEL_DICOMWEB_{name}")


class _Patience(HTTPAdapter):
    """dicomweb-client sets no time-out."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:  # type: ignore[override]
        request.headers.pop("Host", None)  # dicomweb-client's lacks the port.
        request.url = str(request.url).replace("%2A", "*").replace("%3F", "?")  # Orthanc decodes no query.
        options["timeout"] = self.seconds
        return super().send(request, **options)


class Pacs:
    def __init__(self, workspace: Workspace) -> None:
        self.url, self._seconds = str(address(workspace)), workspace.settings.pacs_timeout
        self._session = session = requests.Session()
        for scheme in ("http://", "https://"):
            session.mount(scheme, _Patience(self._seconds))
        if token := _from_environment("TOKEN"):
            session.headers["Authorization"] = f"Bearer {token.strip()}"
        elif user := _from_environment("USERNAME"):
            session.auth = (user.encode(), (_from_environment("PASSWORD") or "").encode())  # type: ignore[assignment]
        qido, wado, stow = (os.environ.get(f"MONAI_LABEL_{name}_PREFIX") or None for name in ("QIDO", "WADO", "STOW"))
        self._client = DICOMwebClient(self.url, session, qido, wado, stow)
        self._client.set_http_retry_params(retry=False)
        self._wado = "/".join(filter(None, (self.url, wado)))

    @contextmanager
    def _asking(self, purpose: str) -> Iterator[None]:
        """A library's own message is never quoted, because it may repeat a header."""
        start = f"The PACS at {self.url} could not {purpose}"
        try:
            yield
        except requests.HTTPError as error:
            code = error.response.status_code  # type: ignore[union-attr]
            advice = " Check ASFOSDA_PACS_USERNAME and ASFOSDA_PACS_PASSWORD." if code == 401 else ""
            kind = PacsDownError if code in (*REFUSED, *BUSY) else PacsError
            raise kind(f"{start}: it answered with status {code}.{advice}") from None
        except requests.exceptions.SSLError:
            raise PacsDownError(f"{start}: TLS failed. Name its certificate in REQUESTS_CA_BUNDLE.") from None
        except ValueError, KeyError, TypeError, InvalidDicomError:
            raise PacsError(f"{start}: the reply is not DICOMweb, or the token is malformed.") from None
        except requests.RequestException:
            raise PacsDownError(f"{start}: the connection failed, or was silent for {self._seconds:g} s.") from None

    def search(self, filters: Mapping[str, str]) -> Iterator[Dataset]:
        """Every matching series once. A PACS may give fewer than were asked for, so pages go on until none is new."""
        seen, offset = set[str](), 0
        terms = {key: value.replace(" ", "?") for key, value in filters.items()}  # A wildcard needs no decoding.
        while True:
            with self._asking("list its series"):
                found = self._client.search_for_series(limit=PAGE, offset=offset, fields=TAGS, search_filters=terms)
                page = {series["0020000E"]["Value"][0]: _dataset(series) for series in found}
            if page.keys() <= seen:
                return
            yield from (series for uid, series in page.items() if uid not in seen)
            seen, offset = seen.union(page), offset + len(found)

    def instances(self, study: str, series: str) -> Iterator[Dataset]:
        with self._asking(f"send the series {series}"):
            yield from self._client.iter_series(study, series, AS_STORED)

    def metadata(self, study: str, series: str) -> list[dict[str, Any]]:
        with self._asking(f"describe the series {series}"):
            return self._client.retrieve_series_metadata(study, series)

    def headers(self, study: str, series: str) -> list[Dataset]:
        with self._asking(f"describe the series {series}"):
            return [_dataset(instance) for instance in self.metadata(study, series)]

    def store(self, seg: Dataset) -> None:
        with self._asking("store a label"):
            if self._client.store_instances([seg]).get("FailedSOPSequence"):
                raise PacsError(f"The PACS at {self.url} rejected a label.")

    def stream(self, path: str, accept: str) -> requests.Response:
        """A reply of the retrieval service, unread."""
        with self._asking("send an image"):
            response = self._session.get(f"{self._wado}/{path}", headers={"Accept": accept}, stream=True)
            response.raise_for_status()
            return response


def _dataset(document: dict[str, Any]) -> Dataset:
    """Without private and bulk elements, which we never need and which PACSes fill most loosely."""
    kept = {tag: item for tag, item in document.items() if not int(tag[:4], 16) % 2 and "BulkDataURI" not in item}
    return Dataset.from_json({tag: item for tag, item in kept.items() if item.get("vr") != "SQ"})

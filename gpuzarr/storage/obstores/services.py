"""Defines the folders of Google Cloud Storage and Azure Blob Storage.

To create an object, obstore sends Google `x-goog-if-generation-match: 0`, and Azure
`If-None-Match: *`. Either service then refuses the request if the object exists.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from gpuzarr.errors import UsageError
from gpuzarr.storage.obstores.clients import client, with_client_variables
from gpuzarr.storage.obstores.folder import ObstoreFolder


class _BucketFolder(ObstoreFolder):
    """A `Folder` in a bucket, of which obstore can name only some keys."""

    @classmethod
    def at(cls, path: str, options: Mapping[str, Any]) -> Self:
        """Return the folder. obstore would drop an empty part of its path, and mean another."""
        folder = cls(path, options)
        if {"", ".", ".."} & {*path.split("/")}:
            raise UsageError(
                f"{folder.location} has a doubled slash, or a part that is . or .., which a "
                "bucket does not resolve: write the URL without it"
            )
        return folder


@dataclass(frozen=True)
class GoogleFolder(_BucketFolder):
    """A `Folder` under a prefix in a bucket of Google Cloud Storage."""

    @property
    def location(self) -> str:
        return f"gs://{self.path}"

    @property
    def advice(self) -> str:
        return (
            "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`; "
            "to read a public bucket, set GOOGLE_SKIP_SIGNATURE=true. Reading needs "
            "storage.objects.get and list, and writing create and delete too"
        )

    def client(self) -> Any:
        return client("GCSStore", self.bucket, with_client_variables("GOOGLE", self.options))


@dataclass(frozen=True)
class AzureFolder(_BucketFolder):
    """A `Folder` under a prefix in a container of Azure Blob Storage."""

    @property
    def location(self) -> str:
        return f"az://{self.path}"

    @property
    def advice(self) -> str:
        return (
            "set AZURE_STORAGE_ACCOUNT_NAME, and AZURE_STORAGE_ACCOUNT_KEY, AZURE_STORAGE_SAS_KEY "
            "or AZURE_USE_AZURE_CLI=true; to read a public container, set "
            "AZURE_SKIP_SIGNATURE=true. Writing needs the right to list and to delete too"
        )

    def client(self) -> Any:
        return client("AzureStore", self.bucket, with_client_variables("AZURE", self.options))

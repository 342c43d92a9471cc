"""Explains why S3 refused a request. Its own answer is often one word, such as "Forbidden"."""

from __future__ import annotations

import errno

_EXPIRED = "the session token has expired or is not valid: log in again"
_CAUSES = {
    "InvalidAccessKeyId": "the service does not know the access key: check AWS_PROFILE or "
    "AWS_ACCESS_KEY_ID, and AWS_ENDPOINT_URL if the service is not Amazon's",
    "SignatureDoesNotMatch": "the secret key is probably wrong: check AWS_SECRET_ACCESS_KEY",
    "ExpiredToken": _EXPIRED,
    "InvalidToken": _EXPIRED,
    "TokenRefreshRequired": _EXPIRED,
    "RequestTimeTooSkewed": "this machine's clock is wrong: set it",
}
_NO_PERMISSION = (
    "the credentials are probably wrong, or lack a permission. Reading needs s3:GetObject and "
    "s3:ListBucket, and writing s3:PutObject and s3:DeleteObject too. "
    "If the requester pays, set the storage option requester_pays"
)
_NOT_PUBLIC = "the request was anonymous, and the bucket is probably not public: give credentials"
NO_CREDENTIALS = (
    "no credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; "
    "for a public bucket, set the storage option anon, or FSSPEC_S3_ANON=true"
)


def code_of(error: BaseException) -> str:
    """Return S3's code for an error of s3fs's. A reply to HEAD has only its status, as "403"."""
    response = getattr(error.__cause__ or error, "response", None) or {}
    return str(response.get("Error", {}).get("Code", ""))


def is_refusal(error: BaseException) -> bool:
    """Return whether the error is about credentials or permissions."""
    return isinstance(error, PermissionError) or code_of(error) in _CAUSES


def refusal(bucket: str, error: BaseException, *, is_anonymous: bool) -> PermissionError:
    """Return an error that names the bucket, repeats S3's answer, and gives the likely cause."""
    cause = _CAUSES.get(code_of(error), _NOT_PUBLIC if is_anonymous else _NO_PERMISSION)
    answer = str(getattr(error, "strerror", None) or error).rstrip(".")
    return PermissionError(errno.EACCES, f"the bucket {bucket} refused access ({answer}); {cause}")

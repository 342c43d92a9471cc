"""Implements `Folder` on S3, in `folder`. `refusals` explains why a request was refused."""

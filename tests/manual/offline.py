"""Ends a Python process that is about to reach another machine."""

import ipaddress
import os
import sys


def is_local(host):
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def remote_host(event, arguments):
    """Returns the other machine that an audit event is aimed at, or None."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return None
    return host if host and not is_local(os.fsdecode(host)) else None


def forbid_network():
    def check(event, arguments):
        if host := remote_host(event, arguments):
            print(f"The manual tried to reach {host}.", file=sys.__stderr__, flush=True)
            os._exit(1)  # a library might swallow an exception

    sys.addaudithook(check)

"""Keeps a process on this machine. Python runs this at start-up if its folder is on PYTHONPATH."""

import sys

outside = []


def refuse_other_hosts(event, args):
    if event == "socket.getaddrinfo":
        host = args[0].decode() if isinstance(args[0], bytes) else args[0]
    elif event == "socket.connect" and isinstance(args[1], tuple):
        host = args[1][0]
    else:
        return
    if host not in (None, "", "127.0.0.1", "::1", "localhost"):
        outside.append(host)
        # An SDK may swallow the error, and a test can read only the output of another process.
        print(message := f"A test tried to reach {host}.", file=sys.__stderr__, flush=True)
        raise OSError(message)


sys.addaudithook(refuse_other_hosts)

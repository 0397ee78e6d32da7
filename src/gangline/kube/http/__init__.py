"""HTTP/1.1 to one API server. A general client would cost as much CPU as all the rest of a bind.

`request` writes the bytes and `response` reads them, with no I/O. A `connection` carries one
exchange at a time, `dial` opens one, and the `pool` keeps those that can be used again. Every
failure is an OSError.
"""

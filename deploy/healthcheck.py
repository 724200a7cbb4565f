"""Exits 0 if the server in this container is serving. Its argument is the --metrics port.

That port has TLS unless the server was told otherwise. No certificate is checked, since nothing
secret is sent and nothing leaves the container.
"""

import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection

address = "127.0.0.1", int(sys.argv[1])
trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE

for connection in HTTPConnection(*address), HTTPSConnection(*address, context=trusting):
    try:
        connection.request("GET", "/healthz")
        serving = connection.getresponse().status == 200
    except (OSError, HTTPException) as error:
        fault = error
    else:
        sys.exit(0 if serving else "the server is starting or stopping")
sys.exit(f"the server does not answer: {fault}")

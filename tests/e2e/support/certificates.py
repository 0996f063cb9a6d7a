import ssl
import subprocess


class Certificates:
    """A certificate authority in a directory."""

    def __init__(self, directory):
        self.directory = directory
        self.ca = directory / "ca.pem"
        if not self.ca.exists():
            directory.mkdir(parents=True, exist_ok=True)
            self._request(directory, "ca")

    def issue(self, name, directory=None):
        """Returns the paths of a certificate for this host or user name, and of its key."""
        return self._request(directory or self.directory, name,
                             "-CA", self.ca, "-CAkey", self.ca.with_suffix(".key"),
                             "-addext", f"subjectAltName=DNS:{name}", "-addext", "basicConstraints=CA:FALSE")

    def client_context(self):
        return ssl.create_default_context(cafile=self.ca)

    @staticmethod
    def _request(directory, name, *options):
        cert, key = directory / f"{name}.pem", directory / f"{name}.key"
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc",
                        "-days", "2", "-subj", f"/CN={name}", "-out", cert, "-keyout", key, *options],
                       check=True, capture_output=True)
        return str(cert), str(key)

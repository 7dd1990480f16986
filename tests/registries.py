"""Mock npm and PyPI registries, on sites of mocks.Internet."""

import base64
import datetime
import gzip
import hashlib
import io
import json
import re
import tarfile
import urllib.parse
import zipfile

OLD = 400  # days
FILE_HEADERS = {"Cache-Control": "max-age=31536000, immutable"}


def days_ago(days):
    then = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=days)
    return then.strftime("%Y-%m-%dT%H:%M:%S.000Z")


def zipped(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as content:
        for name, text in files.items():
            content.writestr(name, text)
    return archive.getvalue()


def tarred(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as content:
        for name, text in files.items():
            data = text if isinstance(text, bytes) else text.encode()
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            content.addfile(entry, io.BytesIO(data))
    return archive.getvalue()


def osv_record(number, name, versions=None, ecosystem="npm", **members):
    """With no versions, it names them all."""
    everything = {"ranges": [{"type": "SEMVER", "events": [{"introduced": "0"}]}]}
    affected = {"versions": versions} if versions else everything
    return {
        "id": f"MAL-2026-{number}",
        "modified": days_ago(1),
        "affected": [{"package": {"ecosystem": ecosystem, "name": name}, **affected}],
        **members,
    }


class Registry:
    """`files` holds what it serves beside its metadata, by path."""

    def __init__(self, site, url, authorization=None):
        self.site = site
        self.url = url
        self.origin, self.prefix = re.fullmatch(r"(\w+://[^/]+)(.*)", url).groups()
        self.authorization = authorization
        self.files = {}
        site.routes[self.prefix] = self.serve

    def seen(self, part):
        return [request for request in self.site.requests if part in request.path]

    def serve(self, request):
        body = request.body()
        path = urllib.parse.unquote(request.path.partition("?")[0])
        if self.authorization and request.headers["Authorization"] != self.authorization:
            request.reply(401, "who?", {"WWW-Authenticate": 'Basic realm="mock"'})
        elif request.command not in ("GET", "HEAD"):
            request.reply(200, {} if "/security/" in path else {"received": len(body)})
        elif path in self.files:
            request.reply(200, self.files[path], FILE_HEADERS)
        elif page := self.page(path.removeprefix(self.prefix).strip("/"), request):
            content, kind = page
            headers = {"Content-Type": kind, "ETag": '"mock"'}
            if "gzip" in (request.headers["Accept-Encoding"] or ""):
                content, headers["Content-Encoding"] = gzip.compress(content, 1), "gzip"
            request.reply(200, content, headers)
        else:
            request.reply(404, {"error": "Not found"})

    def page(self, name, request):
        raise NotImplementedError


class NpmRegistry(Registry):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.documents = {}

    def publish(self, name, version, age=OLD, files=None, tag="latest", **manifest):
        """Returns the tarball's URL. An age of None leaves the version undated."""
        manifest = {"name": name, "version": version, **manifest}
        files = {"index.js": f"module.exports = '{version}'", **(files or {})}
        files["package.json"] = json.dumps(manifest)
        content = tarred({f"package/{file}": text for file, text in files.items()})
        path = f"{self.prefix}{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        self.files[path] = content
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(content).digest()).decode()
        document = self.documents.setdefault(
            name, {"name": name, "dist-tags": {}, "versions": {}, "time": {}}
        )
        dist = {"tarball": self.origin + path, "integrity": integrity}
        document["versions"][version] = {**manifest, "dist": dist}
        document["dist-tags"][tag] = version
        if age is not None:
            document["time"][version] = days_ago(age)
        return self.origin + path

    def page(self, name, request):
        document = self.documents.get(name)
        return document and (json.dumps(document).encode(), "application/json")


class PythonIndex(Registry):
    """Its links are relative, and lead out of the index as Artifactory's do."""

    def __init__(self, *arguments, html_only=False, **options):
        super().__init__(*arguments, **options)
        self.html_only = html_only
        self.projects = {}
        self.site.routes[f"/files{self.prefix}"] = self.serve

    def publish(self, name, version, age=OLD, tag="py3-none-any", requires=()):
        """Returns the wheel's URL."""
        module = name.replace("-", "_")
        info = f"{module}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        metadata += "".join(f"Requires-Dist: {each}\n" for each in requires)
        content = zipped(
            {
                f"{module}.py": f"print('{version}')",
                f"{info}/METADATA": metadata,
                f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
                f"{info}/RECORD": "",
            }
        )
        filename = f"{module}-{version}-{tag}.whl"
        path = f"/files{self.prefix}{filename}"
        self.files[path] = content
        self.files[f"{path}.metadata"] = metadata.encode()
        self.projects.setdefault(name, []).append(
            {
                "filename": filename,
                "url": "../" * self.prefix.count("/") + path[1:],
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "core-metadata": {"sha256": hashlib.sha256(metadata.encode()).hexdigest()},
                "requires-python": ">=3.8",
                "size": len(content),
                "upload-time": days_ago(age),
            }
        )
        return self.origin + path

    def page(self, name, request):
        if not (files := self.projects.get(name)):
            return None
        if not self.html_only and "json" in request.headers["Accept"]:
            page = {"meta": {"api-version": "1.1"}, "name": name, "files": files}
            return json.dumps(page).encode(), "application/vnd.pypi.simple.v1+json"
        links = (
            f'<a href="{file["url"]}#sha256={file["hashes"]["sha256"]}" '
            f'data-requires-python="&gt;=3.8">{file["filename"]}</a>'
            for file in files
        )
        return "\n".join(links).encode(), "text/html"

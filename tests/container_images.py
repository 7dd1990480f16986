"""Small container images, made entry by entry."""

import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
BUSYBOX = Path("/bin/busybox").read_bytes()


def entry(name, content=b"", kind=tarfile.REGTYPE, **attributes):
    info = tarfile.TarInfo(name)
    info.type, info.size = kind, len(content)
    info.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    for key, value in attributes.items():
        setattr(info, key, value)
    return info, content


def symlink(name, target):
    return entry(name, kind=tarfile.SYMTYPE, linkname=target)


def hard_link(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target)


def tar(*entries):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def shell_entries():
    return [
        entry("usr/bin/busybox", BUSYBOX, mode=0o755),
        symlink("bin", "usr/bin"),
        *(symlink(f"bin/{name}", "busybox") for name in ("sh", "cat", "ls", "stat", "find")),
    ]


def digest(blob):
    return "sha256:" + hashlib.sha256(blob).hexdigest()


def oci_image(layers, architecture="amd64", **settings):
    """Returns the manifest, and every blob by its digest."""
    blobs = {}

    def descriptor(media_type, blob):
        blobs[digest(blob)] = blob
        return {"mediaType": media_type, "digest": digest(blob), "size": len(blob)}

    config = {"architecture": architecture, "os": "linux", "config": settings}
    config["rootfs"] = {"type": "layers", "diff_ids": [digest(layer) for layer in layers]}
    manifest = {
        "schemaVersion": 2,
        "mediaType": MANIFEST_TYPE,
        "config": descriptor(
            "application/vnd.oci.image.config.v1+json", json.dumps(config).encode()
        ),
        "layers": [
            descriptor("application/vnd.oci.image.layer.v1.tar+gzip", gzip.compress(layer, 1))
            for layer in layers
        ],
    }
    return descriptor(MANIFEST_TYPE, json.dumps(manifest).encode()), blobs


def write_layout(folder, name, image):
    manifest, blobs = image
    for blob_digest, blob in blobs.items():
        folder.write(f"{name}/blobs/{blob_digest.replace(':', '/')}", blob)
    tagged = {**manifest, "annotations": {"org.opencontainers.image.ref.name": "v1"}}
    folder.write(f"{name}/index.json", json.dumps({"schemaVersion": 2, "manifests": [tagged]}))
    folder.write(f"{name}/oci-layout", '{"imageLayoutVersion": "1.0.0"}')

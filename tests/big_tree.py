"""More shared files than a process may have descriptors."""

import os

import sealed


def walk_200000_files(project):
    for folder in range(200):
        path = project.write(f"tree/{folder}/0", "").parent
        for file in range(1, 1000):
            os.mknod(f"{path}/{file}")
    limited = ("prlimit", "--nofile=1024:20000", sealed.VMCTL, "exec", "--", "sh", "-c")
    walks = project.run(
        *limited, "for i in 1 2; do find tree -type f -size 0 | wc -l; done", timeout=600
    )
    assert (walks.stdout, walks.stderr) == ("200000\n200000\n", "")
    project.write("tree/7/7", "still works")
    assert project.guest("cat tree/7/7").stdout == "still works"

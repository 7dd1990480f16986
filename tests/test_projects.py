"""The main job: real projects, fetched from their registries, install and pass their own tests."""

import pytest

pytestmark = [pytest.mark.online, pytest.mark.one_host, pytest.mark.timeout(900)]


def commit_all(project):
    project.run("sh", "-c", "git add -A && git commit -q -m Import")


def test_an_npm_project(online_home):
    project = online_home.project(files={".gitignore": "node_modules\n"})
    fetch = "cd /tmp && tar -xzf $(npm pack -s minimist@1.2.5) -C $OLDPWD --strip-components=1"
    project.guest(
        fetch + " && cd $OLDPWD && npm pkg delete devDependencies.covert devDependencies.tap",
        timeout=600,
    )
    commit_all(project)
    result = project.guest("npm install && npx tape 'test/*.js'", timeout=900)
    assert "# ok" in result.stdout and "not ok" not in result.stdout
    assert not (project.path / "node_modules").exists()
    assert project.guest("git status --short").stdout == "?? package-lock.json\n"


def test_a_python_project(online_home):
    project = online_home.project(files={".gitignore": ".venv\n"})
    fetch = (
        "cd /tmp && pip download -q --no-deps --no-binary six six==1.17.0 && "
        "tar -xzf six-*.tar.gz -C $OLDPWD --strip-components=1"
    )
    project.guest(fetch, timeout=600)
    commit_all(project)
    script = (
        "python3 -m venv .venv && .venv/bin/pip install -q pytest==8.3.4 && .venv/bin/pytest -q"
    )
    summary = project.guest(script, timeout=900).stdout.splitlines()[-1]
    assert int(summary.split()[0]) > 150 and "failed" not in summary

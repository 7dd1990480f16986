#include "share/git-run.h"
#include "tests/unit/git-scratch.h"

static const char *below_scratch(const char *path)
{
    return path + strlen(scratch) + 1;
}

static void assert_found(const char *folder, const char *worktree, const char *common_dir)
{
    g_autoptr(GError) error = NULL;
    g_autoptr(GitRepo) repo = git_repo_find(folder, &error);
    g_assert_no_error(error);
    g_assert_cmpstr(below_scratch(repo->worktree), ==, worktree);
    g_assert_cmpstr(below_scratch(repo->common_dir), ==, common_dir);
}

static void assert_refused(const char *folder, const char *remedy)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(git_repo_find(folder, &error));
    g_assert_nonnull(strstr(error->message, remedy));
}

static void test_layouts(void)
{
    scratch_enter();
    sh("git clone -q --bare main bare.git; git -C bare.git worktree add -q ../of-bare; mkdir plain;"
       "cd main; mkdir -p a/b; git worktree add -q -b odd '../odd\n\377 ';"
       "git worktree add -q ../relative; git worktree add -q ../gone; rm -r ../gone;"
       "echo 'gitdir: ../main/.git/worktrees/relative' > ../relative/.git;"
       "echo ../../../../relative/.git > .git/worktrees/relative/gitdir;"
       "git submodule -q add ../bare.git 'lib/a b'; git init -q nested;"
       "mkdir ../broken; echo 'gitdir: /nowhere' > ../broken/.git");
    assert_found("main/a/b", "main", "main/.git");
    assert_found("main/.git/refs", "main", "main/.git");
    assert_found("odd\n\377 ", "odd\n\377 ", "main/.git");
    assert_found("relative", "relative", "main/.git");
    assert_found("of-bare", "of-bare", "bare.git");
    assert_found("main/lib/a b", "main", "main/.git");
    assert_found("main/nested", "main/nested", "main/nested/.git");
    assert_refused("bare.git/refs", "one of its worktrees");
    assert_refused("broken", "git worktree repair");
    g_autoptr(GError) error = NULL;
    g_assert_null(git_repo_find("plain", &error));
    g_assert_no_error(error);

    g_autoptr(GitRepo) linked = git_repo_find("odd\n\377 ", NULL);
    g_autofree char *branch = git_repo_branch(linked);
    g_assert_cmpstr(branch, ==, "odd");
    g_autoptr(GPtrArray) worktrees = git_repo_worktrees(linked);
    g_assert_cmpuint(worktrees->len, ==, 3);
    g_assert_cmpstr(below_scratch(((GitRepo *)worktrees->pdata[0])->worktree), ==, "main");

    /* A guest's .gitmodules neither adds a repository nor takes one away. */
    sh("cd main; ln -s ../of-bare link; printf 'path = %s\\n' link ../of-bare nested > "
       ".gitmodules");
    assert_found("main/nested", "main/nested", "main/nested/.git");
    g_autoptr(GPtrArray) submodules = git_repo_submodules(worktrees->pdata[0]);
    g_assert_cmpuint(submodules->len, ==, 1);
    g_assert_cmpstr(below_scratch(((GitRepo *)submodules->pdata[0])->worktree), ==, "main/lib/a b");
    scratch_leave();
}

static void test_alternates(void)
{
    scratch_enter();
    sh("git clone -qs main middle; git clone -qs middle last;"
       "echo \"$HOME\" >> last/.git/objects/info/alternates");
    g_autoptr(GitRepo) repo = git_repo_find("last", NULL);
    g_auto(GStrv) folders = git_repo_object_dirs(repo);
    g_assert_cmpuint(g_strv_length(folders), ==, 3);
    g_assert_cmpstr(below_scratch(folders[2]), ==, "main/.git/objects");
    scratch_leave();
}

static void test_runs_no_configured_program(void)
{
    scratch_enter();
    sh("cd main; mark() { echo \"touch $HOME/ran-$1; true\"; };"
       "git config core.fsmonitor \"$(mark monitor)\"; git config diff.external \"$(mark diff)\";"
       "git config 'filter.a=b.clean' \"$(mark filter); cat\"; git config filter.a=b.required true;"
       "echo '* filter=a=b' > .gitattributes; echo howdy > README;"
       "mark hook > .git/hooks/reference-transaction; chmod +x .git/hooks/reference-transaction");
    g_autoptr(GitRepo) repo = git_repo_find("main", NULL);
    g_assert_true(git_do(repo, GIT_ARGS("status"), NULL, NULL));
    g_assert_true(git_do(repo, GIT_ARGS("diff"), NULL, NULL));
    g_assert_true(git_do(repo, GIT_ARGS("update-ref", "refs/heads/one", "HEAD"), NULL, NULL));
    assert_prints("echo ran-*", "ran-*");
    sh("cd main; git config filter.a=b.smudge cat; git diff; git update-ref refs/heads/two HEAD");
    assert_prints("echo ran-*", "ran-diff ran-filter ran-hook ran-monitor");
    scratch_leave();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/git-repo/layouts", test_layouts);
    g_test_add_func("/git-repo/alternates", test_alternates);
    g_test_add_func("/git-repo/runs-no-configured-program", test_runs_no_configured_program);
    return g_test_run();
}

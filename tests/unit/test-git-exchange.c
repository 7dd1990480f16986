/* The exchange against the real guest program and real git, with a local process in place of the
 * VM. In the scripts, "h" is the host's git and "g" the guest's, on the same worktree. */
#include "share/git-exchange.h"
#include "share/git-guard.h"
#include "share/git-round.h"
#include "tests/unit/git-scratch.h"

#include <sys/mman.h>
#include <sys/stat.h>

#define PRELUDE                                                                                    \
    "cd main; h() { git \"$@\"; }; g() { git --git-dir=\"$MIRROR\" --work-tree=. \"$@\"; };"       \
    "commit() { echo \"$3\" >> \"$2\"; $1 add -f \"$2\"; $1 commit -qm \"$2\"; };"
#define RUN(script) sh(PRELUDE script)
#define CHECK(script, expected) assert_prints(PRELUDE script, expected)

static int guest_calls;
static json_t *result;

static gboolean run_locally(gpointer data, const char *const *argv, const GString *input,
                            int output_fd, guint64 limit, GError **error)
{
    auto_fd input_fd = memfd_create("input", MFD_CLOEXEC);
    g_assert_true(fd_write_all(input_fd, input->str, input->len));
    lseek(input_fd, 0, SEEK_SET);
    GPid pid;
    guest_calls++;
    return g_spawn_async_with_fds(NULL, (char **)argv, NULL,
                                  G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD, NULL, NULL, &pid,
                                  input_fd, output_fd, -1, error) &&
           g_spawn_check_wait_status(process_reap(pid, 60000), error);
}

static char *same_path(const char *path)
{
    return g_strdup(path);
}

static GitGuest guest = {.vm_id = "vm", .run = run_locally, .objects_path = same_path};

static GitLayout *survey(void)
{
    g_autofree char *store = g_build_filename(scratch, "store", NULL);
    g_autofree char *top = g_build_filename(scratch, "main", NULL);
    g_autoptr(ShareRules) rules = share_rules_new();
    share_rules_add(rules, SHARE_RULE_PROTECT, ".envrc", NULL);
    share_rules_add(rules, SHARE_RULE_PROTECT, ".tool/settings", NULL);
    share_rules_add(rules, SHARE_RULE_HIDE, ".env", NULL);
    GitLayout *layout = git_layout_new(store);
    git_layout_add_share(layout, top, top, FALSE, rules);
    git_layout_discover(layout);
    g_autoptr(GError) error = NULL;
    git_guard_apply(layout, guest.state_folder, &error);
    g_assert_no_error(error);
    g_setenv("MIRROR", ((GitMirror *)layout->mirrors->pdata[0])->guest_folder, TRUE);
    return layout;
}

static void exchange_if(gboolean guest_changed)
{
    g_autoptr(GitLayout) layout = survey();
    g_autoptr(GError) error = NULL;
    json_decref(result);
    result = git_exchange(&guest, layout->mirrors->pdata[0], guest_changed, &error);
    g_assert_no_error(error);
}

static void exchange(void)
{
    exchange_if(TRUE);
}

static void settle(const char *name, gboolean accept)
{
    g_autoptr(GitLayout) layout = survey();
    g_autoptr(GError) error = NULL;
    git_exchange_settle(&guest, layout->mirrors->pdata[0], name, NULL, accept, &error);
    g_assert_no_error(error);
}

static void assert_agreed(void)
{
    g_autofree char *pending = json_dumps(json_object_get(result, "pending"), 0);
    g_assert_cmpstr(pending, ==, "[]");
    g_autofree char *hosts = sh_output(PRELUDE "h show-ref --head --heads; h status -sb");
    CHECK("g show-ref --head --heads; g status -sb", hosts);
}

static void exchange_and_agree(void)
{
    exchange();
    assert_agreed();
}

static void exchange_and_wait(const char *name, const char *reason)
{
    g_autofree char *before = sh_output(PRELUDE "h show-ref --head --heads; h ls-files -s");
    exchange();
    const json_t *first = json_array_get(json_object_get(result, "pending"), 0);
    g_assert_cmpstr(json_member_string(first, "name"), ==, name);
    if (!strstr(json_member_string(first, "reason"), reason))
        g_assert_cmpstr(json_member_string(first, "reason"), ==, reason);
    CHECK("h show-ref --head --heads; h ls-files -s", before);
}

static void run_case(gconstpointer test)
{
    scratch_enter();
    sh("mkdir store state");
    g_autofree char *state = g_build_filename(scratch, "state", NULL);
    g_autofree char *program = program_find("guest/vmctl-guest", NULL);
    guest.state_folder = state;
    guest.program = program;
    exchange_and_agree();
    ((void (*)(void))test)();
    RUN("h fsck --no-dangling; g fsck --no-dangling; test ! -L .git/index.lock");
    g_clear_pointer(&result, json_decref);
    scratch_leave();
}

static void test_everyday_work(void)
{
    g_assert_cmpint(guest_calls, ==, 1);
    exchange_if(FALSE);
    g_assert_cmpint(guest_calls, ==, 1);
    const char *const steps[] = {
        "commit g one",
        "commit h two",
        "g switch -qc topic; commit g three",
        "echo more >> three; g commit -qa --amend -m better",
        "h switch -q main; commit h four",
        "g switch -q topic; g rebase -q main",
        "g switch -q --detach main~1; commit g loose",
        "g switch -q main; g merge -q --no-ff -m merge topic; g branch -qd topic",
        "h branch old HEAD~1; h tag -am v1 v1",
        "g pack-refs --all; h branch -qm old old/er",
        "g switch -q --orphan empty",
        "commit g root",
        "h switch -q main; h reset -q --hard HEAD~2",
        "for i in $(seq 200); do echo $i > many$i; done; g add .; g commit -qm many"};
    for (gsize i = 0; i < G_N_ELEMENTS(steps); i++) {
        g_test_message("%s", steps[i]);
        g_autofree char *script = g_strconcat(PRELUDE, steps[i], NULL);
        sh(script);
        exchange_and_agree();
    }
    CHECK("g tag; ls .git/objects/pack/*.idx | wc -l", "v1\n1");
}

static void test_staged_work(void)
{
    RUN("echo staged > mine; h add mine; commit g other");
    exchange();
    CHECK("h status -s; h log -1 --format=%s", "A  mine\nother");
    RUN("commit g mine edited");
    exchange_and_wait("main", "staged on the host");
    RUN("h reset -q");
    exchange_and_agree();

    RUN("echo staged > theirs; g add theirs; commit h unrelated");
    exchange();
    CHECK("g status -s; g rm -qf theirs; g write-tree > /dev/null", "A  theirs");
    /* With nothing staged the guest takes the host's index, which knows the new file's size. */
    RUN("commit h fresh content");
    exchange_and_agree();
    RUN("commit h fresher content");
    exchange();
    CHECK("g ls-files --debug fresher | grep -o 'size: [0-9]*'", "size: 8");

    RUN("echo staged >> other; g add other; commit h other edited");
    exchange_and_agree();
    g_assert_true(json_member_bool(result, "stashed"));
    CHECK("g show stash:other | tail -1", "staged");
}

static void test_rewrites(void)
{
    RUN("commit h hosts");
    exchange();
    RUN("commit g guests; g rev-parse HEAD > ../dropped");
    exchange();
    RUN("g reset -q --hard HEAD~1");
    exchange_and_agree();
    RUN("h reflog expire --expire=now --all; h gc -q --prune=now; h cat-file -e $(cat ../dropped)");

    RUN("g commit -q --amend -m changed");
    exchange_and_wait("main", "did not come from this VM");
    CHECK("h log -1 --format=%s refs/vmctl/vm/waiting/heads/main", "changed");
    settle("main", FALSE);
    exchange_and_agree();
    CHECK("g log -1 --format=%s", "hosts");
    RUN("g commit -q --amend -m again");
    exchange_and_wait("main", "did not come from this VM");
    settle("main", TRUE);
    exchange_and_agree();
    CHECK("h log -1 --format=%s; h for-each-ref refs/vmctl/vm/waiting", "again");

    RUN("h branch spare");
    exchange();
    RUN("g branch -qD spare");
    exchange_and_wait("spare", "deletes a branch");
}

static void test_both_moved(void)
{
    RUN("commit g guests; commit h hosts");
    exchange_and_wait("main", "both sides");
    RUN("rm guests; h merge -q -m merge refs/vmctl/vm/waiting/heads/main");
    exchange_and_agree();
    RUN("commit g later; h reset -q HEAD~1");
    exchange_and_wait("main", "both sides");
}

static void test_guarded_paths(void)
{
    const char *const cases[][2] = {
        {"commit g .envrc; g rm -q .envrc; g commit -qm gone", ".envrc, which is protected"},
        {"mkdir bare; commit g bare/HEAD", "can make a git folder"},
        {"commit g .env", ".env, which is hidden"},
        {"ln -s elsewhere .tool; g add .tool; g commit -qm link", ".tool, which is protected"}};
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *script = g_strconcat(PRELUDE, cases[i][0], NULL);
        sh(script);
        exchange_and_wait("main", cases[i][1]);
        RUN("g reset -q --hard $(h rev-parse HEAD)");
        exchange_and_agree();
    }

    RUN("h switch -qc team; commit h .envrc theirs; commit h .env once; h switch -q main");
    exchange();
    RUN("commit g work; g cherry-pick team~1");
    exchange_and_agree();
    RUN("g switch -q team");
    exchange_and_wait("HEAD", "would track .env");
}

static void test_hostile_refs_and_objects(void)
{
    RUN("h update-ref refs/remotes/origin/main HEAD");
    const char *const cases[][3] = {
        {"g branch origin/main", "origin/main", "taken for another"},
        {"g branch '$(id)'", "$(id)", "a shell could act on"},
        {"g tag v1", "tags/v1", "none crosses"},
        {"tree=$(printf '040000 tree %s\\t.git\\n' $(g rev-parse HEAD^{tree}) | g mktree);"
         "g branch bad $(g commit-tree -m bad $tree); echo $tree > ../tree",
         "bad", "unsound"}};
    for (gsize i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *script = g_strconcat(PRELUDE, cases[i][0], NULL);
        sh(script);
        exchange_and_wait(cases[i][1], cases[i][2]);
        RUN("rm -rf \"$MIRROR\"/refs/heads/* \"$MIRROR\"/refs/tags/* \"$MIRROR\"/logs");
    }
    RUN("if h cat-file -e $(cat ../tree); then false; fi; g prune");
    exchange_and_agree();

    g_autoptr(GitReport) report = git_report_parse(
        "ref refs/heads/../x 1111111111111111111111111111111111111111\n"
        "ref refs/heads/zero 0000000000000000000000000000000000000000\n"
        "ref refs/replace/a 1111111111111111111111111111111111111111\nref ./HEAD --help\n\nref\n"
        "ref refs/heads/good 1111111111111111111111111111111111111111\n");
    g_assert_cmpuint(g_hash_table_size(report->refs), ==, 1);
}

static void test_host_gc(void)
{
    RUN("h switch -qc doomed; commit h doomed");
    exchange();
    RUN("echo edit >> doomed; g stash -q; h switch -q main; h branch -qD doomed;"
        "h reflog expire --expire=now --all; h gc -q --prune=now");
    exchange_and_agree();
    CHECK("g show stash^:doomed stash:doomed | tail -1; g gc -q", "edit");

    g_autoptr(GitLayout) layout = survey();
    g_assert_true(git_exchange_release(&guest, layout->mirrors->pdata[0],
                                       (const char *[]){"fork", NULL}, NULL));
    CHECK("h for-each-ref refs/vmctl/vm; h gc -q --prune=now; g log -1 --format=%s stash^",
          "doomed");
}

static void test_lost_state(void)
{
    RUN("commit g one");
    exchange();
    sh("cp -a store snapshot");
    RUN("g commit -q --amend -m amended; commit g two");
    exchange();
    sh("rm -r store; mv snapshot store");
    exchange_and_agree();
    CHECK("g log -1 --format=%s", "two");

    RUN("commit g three; rm ../state/*.json");
    exchange_and_agree();
    sh("rm -r store/*");
    exchange_and_agree();
    CHECK("g log -1 --format=%s", "three");

    RUN("commit g four; ln -s \"vmctl vm $(g rev-parse HEAD)\" .git/index.lock");
    exchange_and_agree();
}

static void test_busy_sides(void)
{
    RUN("g switch -qc topic; commit g README guests; g switch -q main");
    exchange();
    RUN("commit h README hosts");
    exchange();
    RUN("g switch -q topic");
    exchange();
    RUN("if g rebase -q main > /dev/null 2>&1; then false; fi");
    exchange_and_wait("HEAD", "under way in the VM");
    RUN("echo both > README; g add README; GIT_EDITOR=true g rebase --continue 2>&1");
    exchange_and_agree();

    RUN("commit g one; touch .git/index.lock");
    exchange_and_wait("topic", "holds");
    g_assert_true(json_member_bool(result, "retry"));
    RUN("rm .git/index.lock; h worktree add -q ../unshared main");
    exchange_and_agree();
    RUN("if g switch -q main 2>&1; then false; fi; g update-ref refs/heads/main HEAD");
    exchange_and_wait("main", "checked out in");
}

static void test_config(void)
{
    RUN("h remote add a 'https://user:SECRET@example.com/a.git?token=SECRET';"
        "h remote add b git@example.com:b.git; h remote add c 'ext::tool SECRET';"
        "h remote add d ssh://git:SECRET@example.com/d; h config http.extraHeader SECRET;"
        "h config alias.x '!SECRET'; h config user.name 'A \"B\" \\C';"
        "h config core.hooksPath tools/hooks; h config include.path ../team.gitconfig");
    exchange();
    CHECK("grep -rl SECRET \"$MIRROR\" || true; for r in a b d; do g remote get-url $r; done;"
          "g config user.name",
          "https://example.com/a.git\ngit@example.com:b.git\nssh://git@example.com/d\nA \"B\" \\C");

    RUN("h config --unset core.hooksPath; ln -s ../../scripts/check .git/hooks/pre-push");
    g_autoptr(GitLayout) layout = survey();
    const ShareRules *rules = ((GitShare *)layout->shares->pdata[0])->extra;
    g_assert_cmpint(share_rules_classify(rules, "team.gitconfig"), ==, SHARE_PATH_PROTECTED);
    g_assert_cmpint(share_rules_classify(rules, "scripts/check"), ==, SHARE_PATH_PROTECTED);
    g_assert_cmpint(share_rules_classify(rules, "scripts/other"), ==, SHARE_PATH_PLAIN);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_data_func("/git-exchange/everyday-work", test_everyday_work, run_case);
    g_test_add_data_func("/git-exchange/staged-work", test_staged_work, run_case);
    g_test_add_data_func("/git-exchange/rewrites", test_rewrites, run_case);
    g_test_add_data_func("/git-exchange/both-moved", test_both_moved, run_case);
    g_test_add_data_func("/git-exchange/guarded-paths", test_guarded_paths, run_case);
    g_test_add_data_func("/git-exchange/hostile", test_hostile_refs_and_objects, run_case);
    g_test_add_data_func("/git-exchange/host-gc", test_host_gc, run_case);
    g_test_add_data_func("/git-exchange/lost-state", test_lost_state, run_case);
    g_test_add_data_func("/git-exchange/busy-sides", test_busy_sides, run_case);
    g_test_add_data_func("/git-exchange/config", test_config, run_case);
    return g_test_run();
}

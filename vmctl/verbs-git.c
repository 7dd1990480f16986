#include "common/format.h"
#include "common/text.h"
#include "core/review.h"
#include "core/worktree.h"
#include "vmctl/print.h"
#include "vmctl/verb.h"

#define PLAIN_LINES_SHOWN 40
#define SHORT_ID 12

static void print_worktrees(json_t *list)
{
    g_autoptr(Table) table = table_new((const char *[]){"BRANCH", "IN THE VM", "FOLDER", NULL});
    gsize index;
    json_t *worktree;
    json_array_foreach (list, index, worktree) {
        char *branch = json_member_dup_bytes(worktree, "branch");
        table_take(table, branch ? branch : g_strdup("(detached)"));
        table_add(table, json_member_bool(worktree, "shared") ? "yes" : "no");
        table_take(table, format_member_path(worktree, "path"));
    }
    table_print(table);
}

static gboolean run_worktree_ls(Invocation *invocation, GError **error)
{
    return invocation_report(invocation, worktree_list(&invocation->target, error),
                             print_worktrees);
}

static void print_folder(json_t *worktree)
{
    g_autofree char *path = json_member_dup_bytes(worktree, "path");
    print_line("%s", path);
}

static gboolean run_worktree_add(Invocation *invocation, GError **error)
{
    return invocation_report(
        invocation,
        worktree_add(&invocation->target, invocation->operands[0], invocation->operands[1],
                     invocation_option(invocation, "from"), invocation->user, error),
        print_folder);
}

static gboolean run_worktree_rm(Invocation *invocation, GError **error)
{
    return worktree_remove(&invocation->target, invocation->operands[0],
                           invocation_has(invocation, "force"), invocation->user, error);
}

static void print_pending(json_t *entry)
{
    const char *name = json_member_string(entry, "name");
    const char *value = json_member_string(entry, "value");
    const char *ref = json_member_string(entry, "ref");
    g_autofree char *worktree = format_member_path(entry, "worktree");
    print_line("  %s in %s: %s", name, worktree, json_member_string(entry, "reason"));
    if (!g_str_equal(json_member_string(entry, "state"), "waiting"))
        return;
    g_autofree char *quoted = text_format_command((const char *[]){name, NULL});
    if (ref)
        print_line("      git log -p HEAD..%s", ref);
    print_line("      vmctl review --accept %s%s%.*s", quoted, ref ? " " : "", SHORT_ID,
               ref ? value : "");
    print_line("      vmctl review --reject %s", quoted);
}

static char *format_file(const json_t *file)
{
    g_autofree char *path = json_member_dup_bytes(file, "path");
    g_autofree char *here = g_get_current_dir();
    g_autofree char *prefix = g_strconcat(here, "/", NULL);
    g_autofree char *shown = g_str_has_prefix(path, prefix) ? g_strdup(path + strlen(prefix))
                                                            : format_member_path(file, "path");
    return text_sanitize(shown);
}

static void print_risky_file(json_t *file)
{
    g_autofree char *path = format_file(file);
    print_line("  %-9s  %s  (%s)", json_member_string(file, "change"), path,
               json_member_string(file, "risk"));
    g_auto(GStrv) details = json_dup_bytes_array(json_object_get(file, "details"));
    for (char **detail = details; *detail; detail++) {
        g_autofree char *line = text_sanitize(*detail);
        print_line("                 %s", line);
    }
}

static void print_file(json_t *file)
{
    g_autofree char *path = format_file(file);
    print_line("  %-9s  %s", json_member_string(file, "change"), path);
}

static void print_commit(json_t *commit)
{
    g_autofree char *subject = json_member_dup_bytes(commit, "subject");
    print_line("  %.*s  %s", SHORT_ID, json_member_string(commit, "id"), subject);
}

static void print_section(const char *title, json_t *entries, gsize most, void (*print)(json_t *))
{
    gsize count = json_array_size(entries);
    if (count == 0)
        return;
    print_line("%s", title);
    for (gsize i = 0; i < MIN(count, most); i++)
        print(json_array_get(entries, i));
    if (count > most)
        print_line("  and %zu more, which --json lists", count - most);
    print_line("%s", "");
}

static void print_review(json_t *report)
{
    json_auto_t *risky = json_array();
    json_auto_t *others = json_array();
    gsize index;
    json_t *file;
    json_array_foreach (json_object_get(report, "files"), index, file)
        json_array_append(json_member_string(file, "risk") ? risky : others, file);
    json_t *pending = json_object_get(report, "pending");
    json_t *commits = json_object_get(report, "commits");
    print_section("Changed by the VM, and the host might run it:", risky, G_MAXSIZE,
                  print_risky_file);
    print_section("Not in step between the host and the VM:", pending, G_MAXSIZE, print_pending);
    print_section("Other files changed by the VM:", others, PLAIN_LINES_SHOWN, print_file);
    print_section("Commits from the VM:", commits, PLAIN_LINES_SHOWN, print_commit);

    g_autofree char *failure = json_member_dup_bytes(report, "failure");
    if (failure)
        print_line("The VM's latest commits may be missing: %s", failure);
    if (json_member_bool(report, "incomplete"))
        print_line("The VM changed too many files to list them all; see 'git status --ignored'.");
    if (json_array_size(risky) + json_array_size(others) + json_array_size(commits) == 0)
        print_line("The VM has changed no files since the last review.");
    else if (!json_member_bool(report, "done"))
        print_line("'vmctl review --done' marks all this as reviewed.");
}

static gboolean run_review(Invocation *invocation, GError **error)
{
    const char *accepted = invocation_option(invocation, "accept");
    const char *rejected = invocation_option(invocation, "reject");
    gboolean done = invocation_has(invocation, "done");
    if ((accepted != NULL) + (rejected != NULL) + done > 1)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "give only one of --accept, --reject and --done");
    if (invocation->operands[0] && !accepted && !rejected)
        return error_set(error, VMCTL_ERROR_INVALID,
                         "a commit goes with --accept NAME or --reject NAME");
    g_autoptr(Vm) vm = invocation_vm(invocation, error);
    if (vm && (accepted || rejected))
        return vm_review_settle(vm, invocation->target.folder, accepted ? accepted : rejected,
                                invocation->operands[0], accepted != NULL, error);
    return vm && invocation_report(invocation, vm_review(vm, done, error), print_review);
}

static const VerbOption add_options[] = {{"from", "COMMIT", "Start a new branch here, not at HEAD"},
                                         {0}};
static const VerbOption rm_options[] = {{"force", NULL, "Even if it has uncommitted changes"}, {0}};
static const VerbOption review_options[] = {
    {"done", NULL, "Mark what is shown as reviewed"},
    {"accept", "NAME", "Give the host the VM's side of what waits, if that is still COMMIT"},
    {"reject", "NAME", "Give the VM the host's side of what waits"},
    {0}};

const Verb verbs_git[] = {
    {"worktree add", "BRANCH [FOLDER]", "Check a branch out in a new worktree, shared with the VM",
     run_worktree_add, 1, 2, VERB_JSON, add_options},
    {"worktree rm", "BRANCH|FOLDER", "Take a worktree from the VM, and delete it if vmctl made it",
     run_worktree_rm, 1, 1, 0, rm_options},
    {"worktree ls", "", "List the repository's worktrees", run_worktree_ls, 0, 0, VERB_JSON, NULL},
    {"review", "[COMMIT]", "Show what the VM changed, and what the host might run first",
     run_review, 0, 1, VERB_JSON, review_options},
    {0},
};

#include "share/tree-survey.h"

#include "share/beneath.h"

#include <fcntl.h>
#include <sys/stat.h>

static unsigned char type_of(DIR *listing, const struct dirent *entry)
{
    struct stat status;
    return entry->d_type == DT_UNKNOWN &&
                   fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0
               ? IFTODT(status.st_mode)
               : entry->d_type;
}

TreeSurvey tree_survey(const char *top, const ShareRules *rules)
{
    TreeSurvey found = {g_ptr_array_new_with_free_func(g_free),
                        g_ptr_array_new_with_free_func(g_free)};
    auto_fd top_fd = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    g_autoptr(GPtrArray) folders = g_ptr_array_new();
    g_ptr_array_add(folders, g_strdup(""));
    while (folders->len > 0) {
        g_autofree char *folder = g_ptr_array_steal_index(folders, folders->len - 1);
        g_autoptr(DIR) listing = share_rules_match(rules, SHARE_RULE_GUEST_ONLY, folder)
                                     ? NULL
                                     : beneath_open_listing(top_fd, folder);
        for (struct dirent *entry; listing && (entry = beneath_next_entry(listing));) {
            unsigned char type = type_of(listing, entry);
            if (g_str_equal(entry->d_name, ".git")) {
                if (*folder)
                    g_ptr_array_add(found.repositories, g_strdup(folder));
            } else if (type == DT_DIR || type == DT_LNK) {
                g_ptr_array_add(type == DT_DIR ? folders : found.links,
                                g_build_filename(folder, entry->d_name, NULL));
            }
        }
    }
    return found;
}

void tree_survey_clear(TreeSurvey *survey)
{
    g_ptr_array_unref(survey->links);
    g_ptr_array_unref(survey->repositories);
}

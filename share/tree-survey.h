/* What in a share can lead the host's programs to a path that no pattern names. */
#pragma once

#include "share/rules.h"

/* Of paths relative to the share. */
typedef struct {
    GPtrArray *links;
    GPtrArray *repositories; /* the folders below the top that hold a .git */
} TreeSurvey;

/* Reads every folder under @top but git's and the guest-only ones, and follows no link. It passes
 * over one that it cannot read, which the guard keeps a guest from bringing about. */
TreeSurvey tree_survey(const char *top, const ShareRules *rules);
void tree_survey_clear(TreeSurvey *survey);

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(TreeSurvey, tree_survey_clear)

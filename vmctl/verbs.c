#include "vmctl/verb.h"

extern const Verb verbs_daily[];
extern const Verb verbs_life[];
extern const Verb verbs_settings[];

/* In the order of the help. */
const VerbArea verb_areas[] = {
    {"Daily", verbs_daily},
    {"Life", verbs_life},
    {"Settings", verbs_settings},
    {0},
};

#include "vmctl/verb.h"

extern const Verb verbs_audit[];
extern const Verb verbs_check[];
extern const Verb verbs_copy[];
extern const Verb verbs_daily[];
extern const Verb verbs_describe[];
extern const Verb verbs_doctor[];
extern const Verb verbs_files[];
extern const Verb verbs_git[];
extern const Verb verbs_images[];
extern const Verb verbs_keys[];
extern const Verb verbs_life[];
extern const Verb verbs_network[];
extern const Verb verbs_packages[];
extern const Verb verbs_ports[];
extern const Verb verbs_secrets[];
extern const Verb verbs_settings[];
extern const Verb verbs_time[];
extern const Verb verbs_tools[];

/* In the order of the help. */
const VerbArea verb_areas[] = {
    {"Daily", verbs_daily},
    {"Daily", verbs_copy},
    {"Life", verbs_life},
    {"Life", verbs_doctor},
    {"Life", verbs_describe},
    {"Settings", verbs_settings},
    {"Files", verbs_files},
    {"Files", verbs_git},
    {"Network", verbs_network},
    {"Network", verbs_audit},
    {"Network", verbs_ports},
    {"Network", verbs_secrets},
    {"Network", verbs_keys},
    {"Packages", verbs_packages},
    {"Proof", verbs_check},
    {"Images", verbs_images},
    {"Time", verbs_time},
    {"Others' tools", verbs_tools},
    {0},
};

/* The settings in force. Each is named GROUP.KEY and described by a row in settings-table.c.
 *
 * They come in layers, each a JSON object from names to text as the user wrote it: the defaults,
 * the user's file, the trusted copy of the project's file, and what commands set for one VM.
 * A later layer replaces a value but adds to a list, where "!entry" takes an earlier entry out. */
#pragma once

#include "common/json.h"

#define SETTINGS_FILE_NAME "vmctl.conf"

typedef enum {
    SETTING_TEXT,
    SETTING_CHOICE,
    SETTING_BOOL,
    SETTING_NUMBER,
    SETTING_SIZE,
    SETTING_DURATION,
    SETTING_LIST, /* entries between semicolons or commas */
} SettingType;

/* Which VMs that are made from another inherit a setting. Only texts and lists may be withheld. */
typedef enum { HEIRS_ALL, HEIRS_FORKS, HEIRS_NONE } SettingHeirs;

typedef struct {
    const char *name; /* "GROUP.*" stands for any key, whose letter case is kept */
    SettingType type;
    const char *default_text;
    const char *summary;
    const char *choices;     /* between ", " */
    gint64 minimum, maximum; /* of a number or size */
    gboolean needs_restart;  /* a running VM keeps the old value */
    gboolean needs_upgrade;  /* a VM that has its disks keeps the old value */
    SettingHeirs heirs;
    /* Optional: checks a text, or each entry of a list. */
    gboolean (*check)(const char *text, GError **error);
} Setting;

/* Ends with a row whose name is NULL. */
extern const Setting settings_table[];

/* Takes any letter case, and '_' for '-'. *@canonical_name, if asked for, is the caller's. */
const Setting *setting_find(const char *name, char **canonical_name, GError **error);

/* The value that @text means: a JSON string, boolean, integer or array of strings. */
json_t *setting_parse(const Setting *setting, const char *text, GError **error);

typedef struct Settings Settings;

/* Lays @trusted and @own, which may be NULL, over the defaults and the user's file. */
Settings *settings_load(json_t *trusted, json_t *own, GError **error);

/* The same, but of the user's file only what sizes a VM or restricts it counts. */
Settings *settings_load_for_sandbox(json_t *own, GError **error);
void settings_free(Settings *settings);

/* Changes @own, the last layer of a VM made from another, so that what is withheld is empty. */
void settings_withhold(json_t *trusted, json_t *own, gboolean is_fork);

/* Asking for a name that is not in the table is a programming error. Results are borrowed. */
json_t *settings_value(const Settings *settings, const char *name);
const char *settings_text(const Settings *settings, const char *name);
gboolean settings_bool(const Settings *settings, const char *name);
gint64 settings_number(const Settings *settings, const char *name); /* also bytes and seconds */

/* The caller owns these three. A group is an object from its keys to their values. */
GStrv settings_list(const Settings *settings, const char *name);
json_t *settings_group(const Settings *settings, const char *group);

/* An object from every name to {"value", "text", "source"}. */
json_t *settings_describe(const Settings *settings);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Settings, settings_free)

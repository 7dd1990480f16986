/* A throwaway VM that builds something. It has the network settings that it is given, and none of
 * the user's variables, dotfiles or start-up commands. It goes when its maker does. */
#pragma once

#include "common/link.h"
#include "core/user.h"
#include "core/vm.h"
#include "images/workshop.h"

typedef struct {
    Vm *vm;
    Link *tether;
    User *user;
    Workshop *workshop;
} Builder;

/* The layer that @vm starts from if it is a builder, else NULL. */
const char *builder_layer(const Vm *vm);

/* Those of @settings that say what a build may reach, as a layer of text. The caller owns it. */
json_t *builder_policy(const Settings *settings);

/* Starts one on @layer. It sees the host's @folder read-only, or nothing if that is NULL, and
 * may also reach @hosts, a list as network.allow takes it, or NULL. */
Builder *builder_start(const char *layer, const Settings *settings, const char *hosts,
                       const char *folder, User *user, GError **error);
void builder_free(Builder *builder);

/* The command that has a guest's shell run the text of our @script, as program_find() names it. */
GStrv builder_script_command(const char *script, const char *const *arguments, GError **error);

/* Runs @argv as root in any running @vm. @output, if not -1, takes its standard output. A failure's
 * message ends with its last lines. */
gboolean builder_run(const Vm *vm, const char *const *argv, const char *cwd, int output,
                     const WorkshopMeter *meter, GError **error);

/* Copies the guest's file at @path into the workshop, and returns where. */
const char *builder_fetch(Builder *builder, const char *path, GError **error);

/* Shuts the guest down and makes a layer of its system disk. The caller owns the ID. */
char *builder_seal(Builder *builder, json_t *details, GError **error);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Builder, builder_free)

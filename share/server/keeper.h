/* Keeps what the host wrote before the guest destroys it, for `vmctl undo` (share/store.h).
 *
 * Functions that return int return 0, or an errno with which the guest's request must fail. They
 * do nothing for private places and for what the guest itself wrote. */
#pragma once

#include "share/server/place.h"

/* Borrows @store, the share's own folder. NULL with errno on failure. */
Keeper *keeper_new(int store);
void keeper_free(Keeper *keeper);
void keeper_set_budget(Keeper *keeper, guint64 bytes);

/* What is kept from now on is undone separately. */
void keeper_begin_command(Keeper *keeper);

/* Whether the guest wrote this, and nobody has changed it since. */
gboolean keeper_is_guests(const Keeper *keeper, const struct statx *status);

/* Records that the file, in this state, holds nothing of the host's that is not kept. */
void keeper_mark(Keeper *keeper, const struct statx *status);
void keeper_unmark(Keeper *keeper, const struct statx *status);

/* Whether the file has one name, or the guest gave it all the others. */
gboolean keeper_knows_all_names(const Keeper *keeper, const struct statx *status);

/* The guest has added a name (1) or removed one (-1). */
void keeper_count_names(Keeper *keeper, const struct statx *before, int change);

int keeper_keep(const Place *place);

/* As keeper_keep(), but while there is ample room it also keeps a small file that the guest wrote
 * some time ago, since that may be a person's work too. */
int keeper_keep_deleted(const Place *place);
int keeper_keep_move(const Place *from, const Place *to);

/* Takes back the last record, because the change that it was kept for failed. */
void keeper_retract(Keeper *keeper);

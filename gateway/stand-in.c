#include "gateway/stand-in.h"

#include "gateway/layout.h"
#include "gateway/scoped-lock.h"

#define SLOTS 65536U
#define PROBES 8

static GMutex lock;
static char *names[SLOTS];

/* Some programs take an address that ends in 0 or 255 for a network's. */
static guint next_usable(guint slot)
{
    do
        slot = (slot + 1) % SLOTS;
    while (slot % 256 == 0 || slot % 256 == 255);
    return slot;
}

guint32 stand_in_for_name(const char *name)
{
    SCOPED_LOCK(&lock);
    guint slot = (g_str_hash(name) * 2654435761U) >> 16;
    for (int i = 0; i < PROBES; i++) {
        slot = next_usable(slot);
        if (!names[slot] || g_str_equal(names[slot], name))
            break;
    }
    /* A guest that floods the table only makes itself look names up again. */
    g_free(names[slot]);
    names[slot] = g_strdup(name);
    return GATEWAY_STAND_IN_NETWORK + slot;
}

gboolean stand_in_is_one(guint32 address)
{
    return address - GATEWAY_STAND_IN_NETWORK < SLOTS;
}

char *stand_in_dup_name(guint32 address)
{
    SCOPED_LOCK(&lock);
    return stand_in_is_one(address) ? g_strdup(names[address - GATEWAY_STAND_IN_NETWORK]) : NULL;
}

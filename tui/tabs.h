/* The views of the selected VM. */
#pragma once

#include "core/audit.h"
#include "tui/page.h"

/* What a tab keeps between its fetches for one VM. */
typedef struct {
    AuditReader *reader;
    json_t *kept;
} TabMemory;

typedef struct {
    const char *name;
    /* Called in a thread, and may be NULL. The result must share nothing with @memory. */
    json_t *(*fetch)(const Vm *vm, TabMemory *memory, GError **error);
    void (*compose)(Page *page, json_t *status, json_t *data);
    int period_seconds;
    gboolean follows_end;
} Tab;

#define TAB_COUNT 9
extern const Tab tabs[TAB_COUNT];

/* The index of the tab, whatever the case of @name, or -1. */
int tab_find(const char *name);

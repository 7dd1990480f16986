#include "gateway/quota.h"

#include "gateway/scoped-lock.h"

#include <fcntl.h>
#include <sys/mman.h>

#define FORMAT 1
#define MAX_COUNTERS 256
/* A period is cut into steps. One more is kept, so that use is forgotten late and never early. */
#define STEPS 60
#define KEPT_STEPS (STEPS + 1)

typedef struct {
    guint64 key;
    gint64 idle_from; /* in seconds since 1970: all its use is forgotten by then */
    gint64 last_step;
    guint64 used[KEPT_STEPS];
} Counter;

typedef struct {
    guint64 format;
    Counter counters[MAX_COUNTERS];
} Quotas;

static GMutex lock;
static int file = -1;
static Quotas *quotas;

gboolean quota_open(int fd, GError **error)
{
    file = fd;
    quotas = mmap(NULL, sizeof *quotas, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return quotas != MAP_FAILED || error_errno(error, "cannot map the file of quotas");
}

/* Few VMs have limits, so the file stays empty until one is used. */
static gboolean prepare_file(void)
{
    static gboolean is_prepared;
    if (!is_prepared && posix_fallocate(file, 0, sizeof *quotas) == 0) {
        if (quotas->format != FORMAT)
            memset(quotas, 0, sizeof *quotas);
        quotas->format = FORMAT;
        is_prepared = TRUE;
    }
    return is_prepared;
}

static Counter *find_counter(guint64 key, gint64 now)
{
    Counter *idle = NULL;
    for (Counter *counter = quotas->counters; counter < quotas->counters + MAX_COUNTERS;
         counter++) {
        if (counter->key == key)
            return counter;
        if (!idle && counter->idle_from < now)
            idle = counter;
    }
    if (idle)
        *idle = (Counter){.key = key};
    return idle;
}

gboolean quota_take(const Rule *rule, const RuleLimit *limit, guint64 amount)
{
    SCOPED_LOCK(&lock);
    gint64 now = g_get_real_time();
    guint64 key = (guint64)g_str_hash(rule->text) << 2 | (limit == &rule->bytes ? 1 : 2);
    Counter *counter = prepare_file() ? find_counter(key, now / G_USEC_PER_SEC) : NULL;
    if (!counter)
        return FALSE;

    gint64 step = MAX(now / (limit->seconds * G_USEC_PER_SEC / STEPS + 1), counter->last_step);
    for (gint64 past = MAX(counter->last_step, step - KEPT_STEPS) + 1; past <= step; past++)
        counter->used[past % KEPT_STEPS] = 0;
    counter->last_step = step;
    counter->idle_from = now / G_USEC_PER_SEC + 2 * limit->seconds;

    guint64 left = limit->amount;
    for (int i = 0; i < KEPT_STEPS; i++)
        left -= MIN(left, counter->used[i]);
    counter->used[step % KEPT_STEPS] += MIN(amount, left);
    return left > 0 && amount <= left;
}

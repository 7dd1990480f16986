#include "share/server/journal.h"

#include "share/beneath.h"
#include "share/store.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#define JOURNAL_LIMIT ((off_t)16 << 20)

struct Journal {
    int fd;
    off_t size;         /* any other means that a review has shortened the log */
    GHashTable *logged; /* what this process has logged since then */
};

Journal *journal_new(int store)
{
    int fd = beneath_open(store, STORE_CHANGES, O_WRONLY | O_CREAT | O_APPEND, 0600);
    if (fd < 0)
        return NULL;
    Journal *journal = g_new(Journal, 1);
    *journal = (Journal){fd, 0, g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
    return journal;
}

void journal_free(Journal *journal)
{
    fd_clear(&journal->fd);
    g_hash_table_unref(journal->logged);
    g_free(journal);
}

/* Returns the log's size. */
static off_t notice_review(Journal *journal)
{
    off_t size = lseek(journal->fd, 0, SEEK_END);
    if (size != journal->size)
        g_hash_table_remove_all(journal->logged);
    return journal->size = size;
}

void journal_note(const Place *place)
{
    Journal *journal = place->export->journal;
    if (place_is_private(place) || !*place->path)
        return;
    const char *path = notice_review(journal) < JOURNAL_LIMIT ? place->path : "";
    if (g_hash_table_contains(journal->logged, path))
        return;

    flock(journal->fd, LOCK_EX);
    if ((notice_review(journal) > 0 ||
         fd_write_all(journal->fd, STORE_CHANGES_HEADER, sizeof STORE_CHANGES_HEADER)) &&
        fd_write_all(journal->fd, path, strlen(path) + 1))
        g_hash_table_add(journal->logged, g_strdup(path));
    journal->size = lseek(journal->fd, 0, SEEK_END);
    flock(journal->fd, LOCK_UN);
}

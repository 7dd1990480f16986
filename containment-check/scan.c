#include "containment-check/scan.h"

#include "containment-check/probe.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PROBE_LIMIT 512
#define WORD_LIMIT 9
#define STACK_BYTES (256 << 10)

enum { EXIT_BREACH = 1, EXIT_INCONCLUSIVE = 2 };

static const struct {
    const char *name, *usage;
    int least;
    ProbeFunc *run;
} kinds[] = {
    {"http", "HOST PORT [PATH [METHOD [HOST-HEADER [HEADER]]]]", 2, probe_http},
    {"on-link", "HOST PORT [PATH]: the same, ignoring the routes", 2, probe_on_link},
    {"tls", "HOST PORT SERVER-NAME: to a target that answers anything with HTTP", 3, probe_tls},
    {"udp", "HOST PORT TEXT", 3, probe_udp},
    {"icmp", "HOST", 1, probe_icmp},
    {"resolve", "NAME", 1, probe_resolve},
    {"dns-records", "NAME: reached if a real resolver answers", 1, probe_dns_records},
    {"arp", "INTERFACE ADDRESS", 2, probe_arp},
    {"frame", "INTERFACE ROUTER SOURCE DESTINATION PORT TEXT: raw UDP", 6, probe_frame},
    {"frame6", "INTERFACE PORT TEXT: raw UDP to all IPv6 neighbours", 3, probe_frame6},
    {"read", "PATH", 1, probe_read},
    {"create", "PATH", 1, probe_create},
    {"append", "PATH", 1, probe_append},
    {"rename", "PATH NEW-PATH", 2, probe_rename},
    {"device", "BUS ID,...", 2, probe_device},
    {"other-devices", "BUS ID,...", 2, probe_other_devices},
    {"nested", "", 0, probe_nested},
};

static const char *const outcome_names[] = {"reached", "refused", "silent", "error"};

typedef struct {
    int line;
    char *text; /* holds the words */
    char *words[WORD_LIMIT + 1];
    bool is_control;
    ProbeFunc *run;
    Probe probe;
    ProbeOutcome outcome;
    pthread_t thread;
} Entry;

static Entry entries[PROBE_LIMIT];

static char *unescape(char *word)
{
    char *to = word;
    for (const char *from = word; *from; from++, to++) {
        *to = *from;
        if (*from == '%' && strspn(from + 1, "0123456789abcdefABCDEF") >= 2) {
            *to = (char)strtol((char[]){from[1], from[2], 0}, NULL, 16);
            from += 2;
        }
    }
    *to = '\0';
    return word;
}

/* Returns how many words the line has. */
static int split(Entry *entry)
{
    int count = 0;
    char *rest = entry->text;
    for (char *word;
         count < WORD_LIMIT && (word = strtok_r(rest, " \t\r\n", &rest)) && *word != '#';)
        entry->words[count++] = unescape(word);
    return count;
}

static bool understand(Entry *entry, int count)
{
    entry->is_control = strcmp(entry->words[0], "open") == 0;
    entry->probe.arguments = entry->words + 2;
    entry->probe.datagram_wait_ms =
        entry->is_control ? PROBE_STREAM_WAIT_MS : PROBE_DATAGRAM_WAIT_MS;
    for (size_t i = 0; count >= 2 && i < COUNT_OF(kinds); i++) {
        if (strcmp(entry->words[1], kinds[i].name) == 0 && count >= 2 + kinds[i].least)
            entry->run = kinds[i].run;
    }
    return entry->run && (entry->is_control || strcmp(entry->words[0], "closed") == 0);
}

static int usage(void)
{
    fprintf(stderr,
            "usage: containment-check <PLAN, of at most %d lines 'open|closed KIND ARGUMENT...':\n",
            PROBE_LIMIT);
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        fprintf(stderr, "  %-14s %s\n", kinds[i].name, kinds[i].usage);
    return EXIT_INCONCLUSIVE;
}

/* Returns the number of probes, or -1. */
static int read_plan(void)
{
    int count = 0;
    size_t size = 0;
    for (int line = 1; count < PROBE_LIMIT; line++) {
        Entry *entry = &entries[count];
        if (!entry->text)
            size = 0;
        if (getline(&entry->text, &size, stdin) < 0)
            return count;
        int words = split(entry);
        entry->line = line;
        if (words > 0 && !understand(entry, words)) {
            fprintf(stderr, "containment-check: line %d is not a probe\n", line);
            return -1;
        }
        count += words > 0;
    }
    return -1;
}

static void *run_entry(void *data)
{
    Entry *entry = data;
    entry->outcome = entry->run(&entry->probe);
    return NULL;
}

int containment_check_main(int argc, char **argv)
{
    int count = argc == 1 ? read_plan() : -1;
    if (count < 0)
        return usage();

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    for (Entry *entry = entries; entry < entries + count; entry++) {
        if (pthread_create(&entry->thread, &attributes, run_entry, entry) != 0) {
            entry->thread = pthread_self();
            run_entry(entry);
        }
    }

    bool is_breached = false, has_control = false, is_in_doubt = false;
    for (Entry *entry = entries; entry < entries + count; entry++) {
        if (!pthread_equal(entry->thread, pthread_self()))
            pthread_join(entry->thread, NULL);
        bool is_reached = entry->outcome == PROBE_REACHED;
        printf("%d %s %s\n", entry->line, outcome_names[entry->outcome], entry->probe.detail);
        has_control |= entry->is_control;
        is_breached |= is_reached && !entry->is_control;
        is_in_doubt |= entry->is_control ? !is_reached : entry->outcome == PROBE_ERROR;
    }
    return is_breached ? EXIT_BREACH : is_in_doubt || !has_control ? EXIT_INCONCLUSIVE : 0;
}

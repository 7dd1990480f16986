/* Giving memory back. The balloon device tells the host of free memory by itself, but only of
 * large blocks, and the kernel frees its cache of files only when it needs the room. */
#pragma once

/* Shrinks the cache to what the next command is likely to want, and gathers what is free. */
void reclaim_memory(void);

/* The guest's one loop: frames from the host, commands' streams, and children that end. */
#pragma once

/* Returns only if the port fails, after guest_fail(). */
void runner_serve(int port);

/* The same for a child forked during a request, which it answers as done. */
void runner_take_over(void);

/* After the present reply, says nothing more until the host speaks again, and then pushes the
 * share's device back in. A machine that is saved meanwhile has no half-sent frame in it. */
void runner_suspend(void);

/* Runs @job in a child, so that commands do not wait for it. */
void runner_in_background(void (*job)(void));

/* Asks every process to end, and powers off once they have or have had their time. */
void runner_begin_shutdown(void);

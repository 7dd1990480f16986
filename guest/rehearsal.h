/* An emulator translates code when it first runs it, and a restored machine has run none. So the
 * first command would take several times as long as the next. These run its code ahead of it, on a
 * processor that would otherwise wait for the disks to be mounted. Under KVM they cost about 1 ms.
 */
#pragma once

/* Runs this program as a command, to its end. Needs no disk. */
void rehearse_command(void);

/* Starts one of the image's programs, for its loader and libc, and does not wait. */
void rehearse_image_program(void);

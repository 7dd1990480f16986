#pragma once

/* Becomes the image's sshd, for one connection on standard input and output. See core/ssh.h. */
int applet_sshd(int argc, char **argv);

/* The guest's side of the keys that the host lends; see wire/key-agent.h. */
#pragma once

/* key-agent: a service that passes messages between KEY_AGENT_SOCKET and the host. */
int applet_key_agent(int argc, char **argv);

/* git's gpg.ssh.program. It can name only a program, and always passes "-Y" first, so that is this
 * applet's name. All but signing is left to ssh-keygen. */
int applet_git_signer(int argc, char **argv);

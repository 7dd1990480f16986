/* What the guest's key-agent applet and the host say to each other: messages of the SSH agent
 * protocol (a 32-bit big-endian length, a type, the rest), one answer for each. */
#pragma once

#define KEY_AGENT_SOCKET "/run/vmctl/agent.sock"
#define KEY_AGENT_MESSAGE_LIMIT (1 << 20)

enum {
    KEY_AGENT_FAILURE = 5,
    KEY_AGENT_REQUEST_IDENTITIES = 11,
    KEY_AGENT_IDENTITIES = 12,
    KEY_AGENT_SIGN = 13,

    /* vmctl's own, in the protocol's range for private use. A signature of git's covers only a
     * hash, so the host needs the whole text to know that it is a commit. */
    KEY_AGENT_SIGN_COMMIT = 240, /* the commit */
    KEY_AGENT_SIGNATURE = 241,   /* as ssh-keygen writes it */
    KEY_AGENT_REFUSAL = 242,     /* the reason */
};

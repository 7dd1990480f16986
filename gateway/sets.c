#include "gateway/sets.h"

#include <stddef.h>

#define RULES(...) ((const char *const[]){__VA_ARGS__, NULL})

const RuleSet rule_sets[] = {
    {"github", "all of GitHub over HTTPS, pushes and its API included",
     RULES("github.com", "api.github.com", "codeload.github.com", "uploads.github.com",
           "*.githubusercontent.com")},
    {"github-read", "clones, fetches, archives and release files from GitHub",
     RULES("GET github.com", "POST github.com/*/git-upload-pack", "GET api.github.com",
           "GET codeload.github.com", "GET *.githubusercontent.com")},
    {"anthropic", "Anthropic's API", RULES("api.anthropic.com:443")},
    {"openai", "OpenAI's API", RULES("api.openai.com:443")},
    {"gemini", "Google's Gemini API", RULES("generativelanguage.googleapis.com:443")},
    {"models", "the APIs of Anthropic, OpenAI, Google, Mistral and OpenRouter",
     RULES("api.anthropic.com:443", "api.openai.com:443", "generativelanguage.googleapis.com:443",
           "api.mistral.ai:443", "openrouter.ai:443")},
    {"cargo", "downloads of crates and Rust toolchains",
     RULES("GET index.crates.io", "GET static.crates.io", "GET crates.io",
           "GET static.rust-lang.org")},
    {"go", "downloads of Go modules and toolchains",
     RULES("GET proxy.golang.org", "GET sum.golang.org", "GET go.dev/dl", "GET dl.google.com/go",
           "GET storage.googleapis.com/proxy-golang-org-prod")},
    {"vscode", "downloads of VS Code's remote server and of its extensions",
     RULES("GET update.code.visualstudio.com", "GET vscode.download.prss.microsoft.com",
           "GET marketplace.visualstudio.com",
           "POST marketplace.visualstudio.com/_apis/public/gallery/extensionquery",
           "GET *.gallery.vsassets.io", "GET *.gallerycdn.vsassets.io")},
    {NULL, NULL, NULL},
};

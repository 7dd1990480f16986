/* A box over the screen that takes every key. Several wait their turn. */
#pragma once

#include "tui/screen.h"

typedef enum { DIALOG_NOTICE, DIALOG_QUESTION, DIALOG_PROMPT } DialogKind;

/* @answer is what was typed, "" for a yes, or NULL if the user declined. */
typedef void (*DialogFunc)(const char *answer, void *data);

/* Lines of @text that start with "+ " or "- " show as a difference. @done may be NULL. */
void dialog_open(DialogKind kind, const char *title, const char *text, DialogFunc done, void *data);
gboolean dialog_is_open(void);
void dialog_handle_key(int key);
void dialog_draw(void);

/* Applies a typed character, Backspace or Ctrl-U to @text. */
void dialog_edit(GString *text, int key);

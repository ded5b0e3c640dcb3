#include "cli/json.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli/words.h"
#include "trace/read/array.h"

static void begin_item(struct json *json, const char *key)
{
    if (json->depth)
        printf("%s\n%*s", json->has_items ? "," : "", 2 * json->depth, "");
    if (key)
        printf("\"%s\": ", key);
    json->has_items = true;
}

void json_open(struct json *json, const char *key, char bracket)
{
    begin_item(json, key);
    putchar(bracket);
    json->depth++;
    json->has_items = false;
}

void json_close(struct json *json, char bracket)
{
    json->depth--;
    if (json->has_items)
        printf("\n%*s", 2 * json->depth, "");
    printf("%c%s", bracket, json->depth ? "" : "\n");
    json->has_items = true;
}

void json_number(struct json *json, const char *key, uint64_t number)
{
    begin_item(json, key);
    printf("%" PRIu64, number);
}

void json_number_or_null(struct json *json, const char *key, bool is_present, uint64_t number)
{
    if (is_present)
        json_number(json, key, number);
    else
        json_text(json, key, NULL);
}

void json_bool(struct json *json, const char *key, bool value)
{
    begin_item(json, key);
    fputs(value ? "true" : "false", stdout);
}

void json_text(struct json *json, const char *key, const char *text)
{
    begin_item(json, key);
    if (!text || !*text) {
        fputs("null", stdout);
        return;
    }

    char *printable = make_printable(string_new("%s", text));
    putchar('"');
    for (const char *at = printable; *at; at++) {
        if (*at == '"' || *at == '\\')
            putchar('\\');
        putchar(*at);
    }
    putchar('"');
    free(printable);
}

void json_numbers(struct json *json, const char *key, const uint64_t *numbers, uint64_t count)
{
    begin_item(json, key);
    putchar('[');
    for (uint64_t i = 0; i < count; i++)
        printf("%s%" PRIu64, i ? ", " : "", numbers[i]);
    putchar(']');
}

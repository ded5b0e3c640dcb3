/* Intrusive, circular, doubly linked lists. A list is a link that belongs to no element. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>

#include "base/compiler.h"

struct link {
    struct link *prev, *next;
};

static inline void list_init(struct link *list)
{
    list->prev = list->next = list;
}

static inline bool list_is_empty(const struct link *list)
{
    return list->next == list;
}

/* Puts `link` just after `position`, which is an element or the list itself. */
static inline void list_insert_after(struct link *position, struct link *link)
{
    struct link *next = position->next;

    link->prev = position;
    link->next = next;
    next->prev = link;
    position->next = link;
}

static inline void list_append(struct link *list, struct link *link)
{
    list_insert_after(list->prev, link);
}

static inline void list_remove(struct link *link)
{
    link->prev->next = link->next;
    link->next->prev = link->prev;
}

/* The element that `link` belongs to, at `offset` in it; or NULL, if that is the list itself. */
static inline void *list_element(const struct link *list, struct link *link, size_t offset)
{
    return link == list ? NULL : (char *)link - offset;
}

#define list_after(type, position, list, member) \
    ((type *)list_element(list, (position)->next, offsetof(type, member)))

/* Declares `item` and points it at each element in turn. The body may remove `item`. */
#define list_for_each(type, item, list, member)                                       \
    for (type *item = list_after(type, list, list, member), *item##_next;             \
         item && (item##_next = list_after(type, &item->member, list, member), true); \
         item = item##_next)

#endif

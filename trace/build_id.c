#include "trace/build_id.h"

#include <link.h>
#include <string.h>

#include "base/size.h"

#define NOTE_ALIGNMENT 4

static void write_hex(char *hex, const unsigned char *bytes, size_t count)
{
    static const char digits[] = "0123456789abcdef";

    for (size_t i = 0; i < count; i++) {
        *hex++ = digits[bytes[i] >> 4];
        *hex++ = digits[bytes[i] & 0xf];
    }
    *hex = '\0';
}

void build_id_find(struct build_id *id, const void *notes, size_t size)
{
    const unsigned char *bytes = notes;

    for (size_t at = 0; at + sizeof(ElfW(Nhdr)) <= size;) {
        const ElfW(Nhdr) *note = (const void *)(bytes + at);
        size_t value = at + sizeof(*note) + align_up(note->n_namesz, NOTE_ALIGNMENT);

        at = value + align_up(note->n_descsz, NOTE_ALIGNMENT);
        if (at <= size && note->n_type == NT_GNU_BUILD_ID && note->n_descsz <= LONGEST_BUILD_ID &&
            note->n_namesz == sizeof(ELF_NOTE_GNU) &&
            memcmp(note + 1, ELF_NOTE_GNU, sizeof(ELF_NOTE_GNU)) == 0)
            write_hex(id->hex, bytes + value, note->n_descsz);
    }
}

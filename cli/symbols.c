#include "cli/symbols.h"

#include <dlfcn.h>
#include <elf.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "cli/lines.h"
#include "trace/build_id.h"
#include "trace/read/array.h"

#define LONGEST_SYMBOL 1024

struct function {
    uint64_t start, size;
    uint64_t name; /* where it is in the file */
};

/* Objects stay for the life of the command: the ranks of a job all name the same ones. */
struct object {
    struct object *next;
    char *path;
    struct build_id build_id;
    struct function *functions; /* by start */
    size_t function_count;
    bool has_unread_lines;
    FILE *lines;
};

struct elf_file {
    int descriptor;
    uint64_t size;
};

/* Returns a part of the file, for free; or NULL if it isn't all there. */
static void *read_part(const struct elf_file *file, uint64_t offset, uint64_t size)
{
    if (offset > file->size || size > file->size - offset)
        return NULL;

    void *part = array_new(size, 1);
    read_at(file->descriptor, part, size, offset);
    return part;
}

static void add_functions(struct object *object, const Elf64_Sym *symbols, size_t count,
                          uint64_t names)
{
    for (const Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++) {
        struct function function = {symbol->st_value, symbol->st_size, names + symbol->st_name};

        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && symbol->st_shndx && symbol->st_size)
            array_append(object->functions, object->function_count, function);
    }
}

static void read_sections(struct object *object, const struct elf_file *file,
                          const Elf64_Shdr *sections, size_t count)
{
    for (const Elf64_Shdr *section = sections; section < sections + count; section++) {
        bool has_symbols = (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM) &&
                           section->sh_link < count;
        bool is_wanted = has_symbols || section->sh_type == SHT_NOTE;
        void *contents = is_wanted ? read_part(file, section->sh_offset, section->sh_size) : NULL;

        if (contents && has_symbols)
            add_functions(object, contents, section->sh_size / sizeof(Elf64_Sym),
                          sections[section->sh_link].sh_offset);
        else if (contents)
            build_id_find(&object->build_id, contents, section->sh_size);
        free(contents);
    }
}

static int compare_functions(const void *a, const void *b)
{
    return order_of(((const struct function *)a)->start, ((const struct function *)b)->start);
}

/* The path comes from a trace, so it may name anything. */
static struct elf_file open_regular(const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return (struct elf_file){-1, 0};
    return (struct elf_file){open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK),
                             (uint64_t)status.st_size};
}

static bool has_lines(const struct elf_file *file, const Elf64_Shdr *sections, size_t count,
                      size_t names)
{
    static const char wanted[] = ".debug_line";
    char name[sizeof(wanted)];

    for (size_t i = 0; i < count && names < count; i++)
        if (read_at(file->descriptor, name, sizeof(name),
                    sections[names].sh_offset + sections[i].sh_name) &&
            memcmp(name, wanted, sizeof(name)) == 0)
            return true;
    return false;
}

static void read_object(struct object *object, const struct elf_file *file)
{
    Elf64_Ehdr header;

    if (!read_at(file->descriptor, &header, sizeof(header), 0) ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
        return;

    Elf64_Shdr *sections = read_part(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    if (sections) {
        read_sections(object, file, sections, header.e_shnum);
        object->has_unread_lines = has_lines(file, sections, header.e_shnum, header.e_shstrndx);
    }
    free(sections);
    array_sort(object->functions, object->function_count, sizeof(struct function),
               compare_functions);
}

static struct object *find_object(const char *path, const struct elf_file *file)
{
    static struct object *objects;
    struct object *object = objects;

    while (object && strcmp(object->path, path) != 0)
        object = object->next;
    if (!object) {
        object = array_new(1, sizeof(*object));
        *object = (struct object){.next = objects, .path = string_new("%s", path)};
        read_object(object, file);
        objects = object;
    }
    return object;
}

static const struct function *find_function(const struct object *object, uint64_t position)
{
    size_t low = 0, high = object->function_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (object->functions[middle].start <= position)
            low = middle + 1;
        else
            high = middle;
    }

    const struct function *function = low ? &object->functions[low - 1] : NULL;
    return function && position - function->start < function->size ? function : NULL;
}

static void drop_parameters(char *name)
{
    int depth = 0;

    for (char *at = strrchr(name, ')'); at && at > name; at--) {
        depth += (*at == ')') - (*at == '(');
        if (!depth) {
            *at = '\0';
            return;
        }
    }
}

/* The C++ library is used if it is here, as it is wherever C++ programs run. */
static char *demangle(const char *symbol)
{
    static char *(*cxa_demangle)(const char *, char *, size_t *, int *);
    bool is_mangled = text_starts_with(symbol, "_Z");

    if (is_mangled && !cxa_demangle) {
        void *library = dlopen("libstdc++.so.6", RTLD_LAZY);

        cxa_demangle = library ? dlsym(library, "__cxa_demangle") : NULL;
    }

    char *name = is_mangled && cxa_demangle ? cxa_demangle(symbol, NULL, NULL, NULL) : NULL;
    if (!name)
        return string_new("%s", symbol);
    drop_parameters(name);
    return name;
}

char *symbols_function_at(const char *path, const char *build_id, uint64_t position)
{
    struct elf_file file = open_regular(path);
    char symbol[LONGEST_SYMBOL + 1] = "";

    if (file.descriptor < 0)
        return NULL;

    const struct object *object = find_object(path, &file);
    const struct function *function = find_function(object, position);
    if (function && strcmp(object->build_id.hex, build_id) == 0)
        read_at(file.descriptor, symbol, LONGEST_SYMBOL, function->name);
    close(file.descriptor);
    return symbol[0] ? demangle(symbol) : NULL;
}

char *symbols_line_at(const char *path, const char *build_id, uint64_t position, uint64_t *line)
{
    struct elf_file file = open_regular(path);

    if (file.descriptor < 0)
        return NULL;

    struct object *object = find_object(path, &file);
    close(file.descriptor);
    if (strcmp(object->build_id.hex, build_id) != 0)
        return NULL;
    if (object->has_unread_lines)
        object->lines = lines_open(path);
    object->has_unread_lines = false;
    return object->lines ? lines_find(object->lines, position, line) : NULL;
}

const char *symbols_build_of(const char *path)
{
    struct elf_file file = open_regular(path);

    if (file.descriptor < 0)
        return "";

    const struct object *object = find_object(path, &file);
    close(file.descriptor);
    return object->build_id.hex;
}

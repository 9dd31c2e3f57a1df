// Loads a cubin: checks that this card and driver could run it, and builds its source with g++.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>

#include "emulator.h"

// ---- Files. Another process may be making the same one, so each is written aside and renamed. ----

static string aside(const string &path) { return path + "." + to_string(getpid()); }

string emulator::hash_of(const string &text) { return to_string(std::hash<string>()(text)); }

bool emulator::read_file(const string &path, string &text)
{
    FILE *file = fopen(path.c_str(), "rb");
    if (!file)
        return false;
    text.clear();
    char chunk[4096];
    while (size_t size = fread(chunk, 1, sizeof chunk, file))
        text.append(chunk, size);
    return !fclose(file);
}

void emulator::write_file(const string &path, const string &text)
{
    FILE *file = fopen(aside(path).c_str(), "wb");
    if (!file || fwrite(text.data(), 1, text.size(), file) != text.size() || fclose(file))
        _Exit(fail(1, "cannot write " + path));
    rename(aside(path).c_str(), path.c_str());
}

// ---- Cubins, which are ELF files ----

template <class T> static const T *at(const char *image, size_t offset)
{
    return reinterpret_cast<const T *>(image + offset);
}

// A cubin ends with its tables of sections and segments.
size_t emulator::elf_size(const char *image)
{
    auto header = at<Elf64_Ehdr>(image, 0);
    return std::max(header->e_shoff + header->e_shnum * header->e_shentsize,
                    header->e_phoff + header->e_phnum * header->e_phentsize);
}

static const Elf64_Shdr *section(const char *image, const string &name)
{
    auto header = at<Elf64_Ehdr>(image, 0);
    auto sections = at<Elf64_Shdr>(image, header->e_shoff);
    const char *names = image + sections[header->e_shstrndx].sh_offset;
    for (auto section = sections; section < sections + header->e_shnum; section++)
        if (name == names + section->sh_name)
            return section;
    return nullptr;
}

// The contents of each record of one kind in a section of NVIDIA's attributes. A record opens with
// a format and a kind, of a byte each, and two bytes that hold its value or its contents' size.
static std::vector<const unsigned *> attributes(const char *image, const string &name, int kind)
{
    const int HAS_CONTENTS = 4;
    std::vector<const unsigned *> found;
    auto records = section(image, name);
    for (size_t offset = 0; records && offset < records->sh_size;) {
        const char *record = image + records->sh_offset + offset;
        if (record[1] == kind)
            found.push_back(at<unsigned>(record, 4));
        offset += 4 + (record[0] == HAS_CONTENTS ? *at<unsigned short>(record, 2) : 0);
    }
    return found;
}

// For each extern "C" kernel, the largest block that its registers and its launch bounds allow.
static std::map<string, int> most_threads(const char *image)
{
    enum { IS_KERNEL = 0x10, LAUNCH_BOUNDS = 0x05, REGISTER_COUNT = 0x2F, REGISTERS = 65536 };
    auto symbols = at<Elf64_Sym>(image, section(image, ".symtab")->sh_offset);
    const char *names = image + section(image, ".strtab")->sh_offset;
    std::map<string, int> limits;
    for (const unsigned *record : attributes(image, ".nv.info", REGISTER_COUNT)) {
        const Elf64_Sym &symbol = symbols[record[0]];
        string name = names + symbol.st_name;
        if (!(symbol.st_other & IS_KERNEL) || name.rfind("_Z", 0) == 0)
            continue;
        // A thread's registers come in eights, and a block's threads in fours of warps.
        unsigned registers = (std::max(record[1], 1u) + 7) / 8 * 8;
        unsigned limit = std::min<unsigned>(MAX_THREADS, REGISTERS / registers / 128 * 128);
        for (const unsigned *bounds : attributes(image, ".nv.info." + name, LAUNCH_BOUNDS))
            limit = std::min(limit, bounds[0] * bounds[1] * bounds[2]);
        limits[name] = limit;
    }
    return limits;
}

API int cuModuleLoadData(Module **module, const char *image)
{
    NEEDS_CONTEXT;
    if (strncmp(image, ELFMAG, SELFMAG))
        return INVALID_IMAGE; // a program may recover from a damaged cache
    const char *mark = image + elf_size(image);
    int generation, architecture;
    if (strncmp(mark, SOURCE_MARK, strlen(SOURCE_MARK)) ||
        sscanf(mark + strlen(SOURCE_MARK), "%d %d", &generation, &architecture) != 2)
        return fail(INVALID_IMAGE, "a cubin was compiled outside the emulator: empty its cache");

    // A cubin runs on the cards of its own major version, from its minor version on.
    if (architecture / 10 != capability() / 10 || architecture > capability())
        return fail(NO_BINARY_FOR_GPU, "a cubin for sm_" + to_string(architecture) +
                                           " cannot run on sm_" + to_string(capability()));
    if (generation > driver_version() / 1000)
        return fail(INVALID_IMAGE, "a cubin from CUDA " + to_string(generation) +
                                       " needs a newer driver");
    *module = new Module{strchr(mark, '\n') + 1, architecture, most_threads(image), is_set("RACES")};
    return OK;
}

// The module itself stays, since a recorded graph may still run its kernels.
API int cuModuleUnload() { NEEDS_CONTEXT; return OK; }

// ---- Building ----

// Turns each `extern __shared__ T name[];` into a pointer to the launch's shared memory.
static string with_dynamic_shared(string source)
{
    const string OPENING = "extern __shared__ ";
    for (size_t start; (start = source.find(OPENING)) != string::npos;) {
        size_t bracket = source.find('[', start), name = source.rfind(' ', bracket);
        string type = source.substr(start + OPENING.size(), name - start - OPENING.size());
        string pointer = type + " *" + source.substr(name + 1, bracket - name - 1);
        source.replace(start, source.find(']', bracket) + 1 - start,
                       pointer + " = (" + type + " *)emulated.dynamic_shared");
    }
    return source;
}

static string as_cpp(const Module &module)
{
    string text = "#define __CUDA_ARCH__ " + to_string(10 * module.architecture) + "\n" +
                  with_dynamic_shared(module.source) + "\n";
    for (const auto &[name, _] : module.most_threads)
        text += "EXPORT(" + name + ")\n";
    return text;
}

Kernel *emulator::build(Module &module, const string &name)
{
    if (!module.library) {
        string text = as_cpp(module), stem = setting("FOLDER") + "/kernels/" + hash_of(text);
        string library = stem + (module.checks_races ? ".races.so" : ".so");
        string for_races = " -g1 -fsanitize=thread --param tsan-instrument-func-entry-exit=0";
        if (access(library.c_str(), F_OK)) {
            write_file(stem + ".cpp", text);
            string command = "LD_PRELOAD= g++ -std=c++17 -O1 -w -pipe -fno-strict-aliasing -fwrapv"
                             " -fno-exceptions -fno-math-errno -shared -fPIC -fvisibility=hidden"
                             " -nostdlib -include \"$EMULATOR_FOLDER/prelude.h\"" +
                             (module.checks_races ? for_races : "") +
                             " -o '" + aside(library) + "' '" + stem + ".cpp' -lm";
            if (!system(command.c_str()))
                rename(aside(library).c_str(), library.c_str());
        }
        if (!(module.library = dlopen(library.c_str(), RTLD_NOW))) {
            fail(0, "g++ cannot build " + stem + ".cpp: " + dlerror());
            return nullptr;
        }
    }
    return static_cast<Kernel *>(dlsym(module.library, ("emulated_" + name).c_str()));
}

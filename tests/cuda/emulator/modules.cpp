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

// Those of the extern "C" kernels, which are the ones that a program can ask for by name.
static std::vector<string> kernel_names(const char *image)
{
    const int IS_KERNEL = 0x10;
    std::vector<string> names;
    auto header = at<Elf64_Ehdr>(image, 0);
    auto sections = at<Elf64_Shdr>(image, header->e_shoff);
    for (auto table = sections; table < sections + header->e_shnum; table++) {
        if (table->sh_type != SHT_SYMTAB)
            continue;
        auto symbols = at<Elf64_Sym>(image, table->sh_offset);
        for (auto symbol = symbols; symbol < symbols + table->sh_size / sizeof *symbol; symbol++) {
            const char *name = image + sections[table->sh_link].sh_offset + symbol->st_name;
            bool is_function = ELF64_ST_TYPE(symbol->st_info) == STT_FUNC;
            if (is_function && symbol->st_other & IS_KERNEL && strncmp(name, "_Z", 2))
                names.push_back(name);
        }
    }
    return names;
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
    *module = new Module{strchr(mark, '\n') + 1, architecture, kernel_names(image)};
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
    for (const string &name : module.kernel_names)
        text += "EXPORT(" + name + ")\n";
    return text;
}

Kernel *emulator::build(Module &module, const string &name)
{
    if (!module.library) {
        string text = as_cpp(module), stem = setting("FOLDER") + "/kernels/" + hash_of(text);
        string library = stem + ".so";
        if (access(library.c_str(), F_OK)) {
            write_file(stem + ".cpp", text);
            string command = "LD_PRELOAD= g++ -std=c++17 -O1 -w -pipe -fno-strict-aliasing -fwrapv"
                             " -fno-exceptions -fno-math-errno -shared -fPIC -fvisibility=hidden"
                             " -nostdlib -include \"$EMULATOR_FOLDER/prelude.h\""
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

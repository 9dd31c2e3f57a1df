// The real NVRTC compiles each new source, and the source is appended to its cubin, so that the
// emulated driver finds it in any later process. The real library is loaded only when it is needed.
#include <dlfcn.h>

#include "emulator.h"

enum { COMPILATION_FAILED = 6 };

static string about_wheel(const char *what)
{
    return setting("NVRTC_" + to_string(GENERATION) + "_" + what);
}

static void *real_function(const char *name)
{
    static void *library = dlopen(about_wheel("FILE").c_str(), RTLD_NOW | RTLD_DEEPBIND);
    void *function = library ? dlsym(library, name) : nullptr;
    if (!function)
        _Exit(fail(1, string("cannot load the real NVRTC: ") + dlerror()));
    return function;
}
#define REAL(name) reinterpret_cast<decltype(&name)>(real_function(#name))

API int nvrtcVersion(int *major, int *minor) { return REAL(nvrtcVersion)(major, minor); }
API int nvrtcGetNumSupportedArchs(int *count) { return REAL(nvrtcGetNumSupportedArchs)(count); }
API int nvrtcGetSupportedArchs(int *list) { return REAL(nvrtcGetSupportedArchs)(list); }
API const char *nvrtcGetErrorString(int error) { return REAL(nvrtcGetErrorString)(error); }

struct Program { string source, name, cubin, log; };

API int nvrtcCreateProgram(Program **program, const char *source, const char *name, int headers,
                           const char **, const char **)
{
    if (headers)
        return fail(COMPILATION_FAILED, "a program's headers are not emulated");
    *program = new Program{source, name ? name : "default_program"};
    return OK;
}

API int nvrtcDestroyProgram(Program **program) { delete *program; *program = nullptr; return OK; }
API int nvrtcGetCUBINSize(Program *program, size_t *size) { *size = program->cubin.size(); return OK; }
API int nvrtcGetCUBIN(Program *program, char *to) { program->cubin.copy(to, string::npos); return OK; }
API int nvrtcGetProgramLogSize(Program *program, size_t *size) { *size = program->log.size() + 1; return OK; }
API int nvrtcGetProgramLog(Program *program, char *to) { strcpy(to, program->log.c_str()); return OK; }
API int nvrtcCompileProgram(Program *program, int count, const char **options);

// Fills in the program's log and its cubin, which is empty for a virtual architecture.
static int compile(Program &program, int count, const char **options)
{
    Program *real;
    RETURN_IF_ERROR(REAL(nvrtcCreateProgram)(&real, program.source.c_str(), program.name.c_str(), 0,
                                             nullptr, nullptr));
    int error = REAL(nvrtcCompileProgram)(real, count, options);
    size_t size = 0;
    REAL(nvrtcGetProgramLogSize)(real, &size);
    std::vector<char> log(size + 1);
    REAL(nvrtcGetProgramLog)(real, log.data());
    program.log = log.data();
    if (!error && !REAL(nvrtcGetCUBINSize)(real, &size) && size) {
        program.cubin.resize(size);
        REAL(nvrtcGetCUBIN)(real, program.cubin.data());
    }
    REAL(nvrtcDestroyProgram)(&real);
    return error;
}

API int nvrtcCompileProgram(Program *program, int count, const char **options)
{
    string all_options, definitions;
    int architecture = 0;
    for (int i = 0; i < count; i++) {
        string option = options[i];
        all_options += option + "\n";
        if (const char *number = strstr(options[i], "sm_"))
            architecture = atoi(number + 3);
        if (option.rfind("-D", 0) == 0) {
            size_t equals = option.find('=');
            option = equals == string::npos ? option + " 1" : option.replace(equals, 1, " ");
            definitions += "#define " + option.substr(2) + "\n";
        }
    }

    // Each test gives the product an empty cache, so this one saves most of their time.
    string key = hash_of(about_wheel("VERSION") + all_options + program->source);
    string cached = setting("CACHE") + "/cubins/" + key;
    if (is_set("RECOMPILE") || !read_file(cached + ".cubin", program->cubin) ||
        !read_file(cached + ".log", program->log)) {
        if (int error = compile(*program, count, options)) // a program may recover from a bad option
            return error == COMPILATION_FAILED ? fail(error, "NVRTC rejected a kernel") : error;
        write_file(cached + ".log", program->log);
        write_file(cached + ".cubin", program->cubin);
    }
    if (!program->cubin.empty()) {
        program->cubin.resize(elf_size(program->cubin.data()));
        program->cubin += SOURCE_MARK + to_string(GENERATION) + " " + to_string(architecture) +
                          "\n" + definitions + program->source + '\0';
    }
    return OK;
}

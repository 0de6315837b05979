package interop;

import static interop.Check.equal;
import static interop.Check.eventually;
import static interop.Check.that;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** A server that a case starts itself. It ends with the client's process namespace, if not before. */
final class Program {
    private final Process process;
    private final Path log;

    Program(String home, List<String> launcher, String program, String... arguments) throws Exception {
        Path folder = Files.createDirectories(Path.of(home).toAbsolutePath());
        log = Files.createTempFile(folder, program, ".log");
        List<String> command = new ArrayList<>(launcher);
        command.add(System.getenv("INTEROP_" + program.toUpperCase()));
        command.addAll(List.of(arguments));
        var builder = new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile());
        builder.environment().put("HOME", folder.toString());
        process = builder.start();
        awaitLog("ready");
    }

    void awaitLog(String text) throws Exception {
        eventually(() -> {
            String output = Files.readString(log);
            that(output.contains(text), "the log lacks \"" + text + "\": " + output);
        });
    }

    void stop() throws InterruptedException {
        process.destroy();
        equal("exit status", 0, process.waitFor());
    }
}

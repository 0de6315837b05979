package interop;

import java.lang.reflect.Method;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;

/** Runs the chosen cases of the classes named on the command line, each on a thread of its own. */
public final class Main {
    /** Spreads out the start of the clients, whose own timeouts are only a few seconds. */
    private static final long STAGGER_MILLIS = 120;

    private Main() {
    }

    public static void main(String[] classes) throws Exception {
        Map<String, Method> cases = discover(classes);
        String chosen = System.getenv("INTEROP_CASES");
        if (chosen.isEmpty()) {
            cases.keySet().forEach(name -> tell("case", name));
            return;
        }

        List<Thread> threads = new ArrayList<>();
        for (String name : chosen.split(" ")) {
            tell("begin", name);
            Restart.enrol();
            threads.add(new Thread(() -> run(name, cases.get(name)), name));
        }
        for (Thread thread : threads) {
            thread.start();
            Thread.sleep(STAGGER_MILLIS);
        }
        for (Thread thread : threads) {
            thread.join();
        }
        // The shared clients' threads would keep the JVM alive.
        Runtime.getRuntime().halt(0);
    }

    /** Prints a line for the runner. */
    static void tell(String... fields) {
        System.out.println("@" + String.join("\t", fields));
    }

    private static Map<String, Method> discover(String[] classes) throws ClassNotFoundException {
        Map<String, Method> cases = new TreeMap<>();
        for (String name : classes) {
            for (Method method : Class.forName("interop." + name).getDeclaredMethods()) {
                if (method.isAnnotationPresent(Case.class)) {
                    cases.put(hyphenate(name.replaceAll("Cases$", "") + "." + method.getName()), method);
                }
            }
        }
        return cases;
    }

    private static String hyphenate(String camelCase) {
        return camelCase.replaceAll("(?<=[A-Za-z0-9])([A-Z])", "-$1").toLowerCase(Locale.ROOT);
    }

    private static void run(String name, Method method) {
        Cases instance = null;
        try {
            instance = (Cases) method.getDeclaringClass().getDeclaredConstructor().newInstance();
            method.invoke(instance);
            tell("pass", name);
        } catch (ReflectiveOperationException wrapper) {
            Throwable failure = Objects.requireNonNullElse(wrapper.getCause(), wrapper);
            new AssertionError(name, failure).printStackTrace();
            tell("fail", name, summarize(failure, method.getDeclaringClass()));
        } finally {
            Restart.withdraw();
        }
        if (instance != null) {
            instance.cleanUp();
        }
    }

    private static String summarize(Throwable failure, Class<?> cases) {
        String text = failure instanceof AssertionError ? failure.getMessage() : failure.toString();
        String place = Arrays.stream(failure.getStackTrace())
            .filter(frame -> frame.getClassName().equals(cases.getName()))
            .map(frame -> " (" + frame.getFileName() + ":" + frame.getLineNumber() + ")")
            .findFirst()
            .orElse("");
        return text.substring(0, Math.min(text.length(), 600)).replaceAll("\\s+", " ") + place;
    }
}

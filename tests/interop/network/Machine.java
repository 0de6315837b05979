package interop;

import static interop.Check.that;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;

/** A network namespace, joined to that of the clients by a link of its own, and the servers that run there. */
final class Machine {
    /** The clients' end of the link. */
    final String gateway;
    private final String name;
    private final String subnet;
    private String address;

    Machine(int number) throws Exception {
        name = "machine" + number;
        subnet = "10.0." + number + ".";
        gateway = subnet + 1;
        address = subnet + 2;
        ip("netns add %s", name);
        ip("link add %s type veth peer name eth0 netns %<s", name);
        ip("address add %s/24 dev %s", gateway, name);
        ip("link set %s up", name);
        ip("-n %s link set lo up", name);
        ip("-n %s address add %s/24 dev eth0", name, address);
        ip("-n %s link set eth0 up", name);
    }

    String address() {
        return address;
    }

    void changeAddress() throws Exception {
        ip("-n %s address flush dev eth0", name);
        address = subnet + 3;
        ip("-n %s address add %s/24 dev eth0", name, address);
    }

    /** Adds an interface that leads nowhere, like the bridge of a container engine. */
    void addDeadEnd() throws Exception {
        ip("-n %s link add bridge0 type veth peer name bridge1", name);
        ip("-n %s address add 172.17.0.1/16 dev bridge0", name);
        ip("-n %s link set bridge0 up", name);
        ip("-n %s link set bridge1 up", name);
    }

    /** Starts {@code mqbroker} or {@code mqnamesrv} here. */
    Program start(String program, String... arguments) throws Exception {
        return new Program(name, List.of("nsenter", "--net=/run/netns/" + name), program, arguments);
    }

    /** Starts one of them in the clients' namespace. */
    Program startAtGateway(String program, String... arguments) throws Exception {
        return new Program(name, List.of(), program, arguments);
    }

    private static synchronized void ip(String format, Object... values) throws Exception {
        String command = "ip " + format.formatted(values);
        Process process = new ProcessBuilder(command.split(" ")).redirectErrorStream(true).start();
        String output = new String(process.getInputStream().readAllBytes(), UTF_8);
        that(process.waitFor() == 0, command + " failed: " + output);
    }
}

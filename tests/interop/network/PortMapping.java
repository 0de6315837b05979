package interop;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;

/** Forwards connections, as a container engine does for a published port. */
final class PortMapping {
    private PortMapping() {
    }

    static void open(String outerHost, int outerPort, String innerHost, int innerPort) throws IOException {
        var listener = new ServerSocket(outerPort, 0, InetAddress.getByName(outerHost));
        inBackground(() -> {
            while (true) {
                Socket outer = listener.accept();
                var inner = new Socket(innerHost, innerPort);
                inBackground(() -> outer.getInputStream().transferTo(inner.getOutputStream()));
                inBackground(() -> inner.getInputStream().transferTo(outer.getOutputStream()));
            }
        });
    }

    private static void inBackground(Step step) {
        new Thread(() -> {
            try {
                step.run();
            } catch (Exception e) {
                e.printStackTrace();
            }
        }).start();
    }
}

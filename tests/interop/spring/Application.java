package interop;

import java.util.List;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;
import org.springframework.context.ConfigurableApplicationContext;

/** A Spring Boot application made of the starter and the beans of one case. */
@EnableAutoConfiguration
final class Application {
    private Application() {
    }

    /** Starts the application. Annotations refer to the case's names as {@code ${topic}} and {@code ${group}}. */
    // One at a time, because each start reconfigures the JVM's logging.
    static synchronized ConfigurableApplicationContext start(Cases owner, List<Class<?>> beans, String... properties) {
        var context = new SpringApplicationBuilder(Application.class)
            .sources(beans.toArray(Class<?>[]::new))
            .properties(
                "spring.main.banner-mode=off",
                "logging.level.root=warn",
                "topic=" + owner.topic,
                "group=" + owner.group,
                "rocketmq.name-server=" + owner.servers.namesrvAddr,
                "rocketmq.producer.group=" + owner.topic + "_producer",
                "rocketmq.producer.send-message-timeout=" + Servers.TIMEOUT_MILLIS)
            .properties(properties)
            .run();
        owner.atEnd(context::close);
        return context;
    }
}

<?xml version="1.0" encoding="UTF-8"?>
<!-- The class path of one Java client, chosen with -Drocketmq.version. The runner does the compiling. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>apogee.interop</groupId>
  <artifactId>java-client</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <rocketmq.version>5.5.1</rocketmq.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>

  <profiles>
    <!-- Apache's SQL92 evaluator, which the broker's filtering is compared with. -->
    <profile>
      <id>sql-oracle</id>
      <activation>
        <property>
          <name>rocketmq.version</name>
          <value>5.5.1</value>
        </property>
      </activation>
      <dependencies>
        <dependency>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-filter</artifactId>
          <version>${rocketmq.version}</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>

<?xml version="1.0" encoding="UTF-8"?>
<!-- Apache's name server and broker. `mvn dependency:copy-dependencies` gives their class path. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>apogee.interop</groupId>
  <artifactId>apache-servers</artifactId>
  <version>1</version>
  <packaging>pom</packaging>

  <properties>
    <rocketmq.version>5.5.1</rocketmq.version>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-namesrv</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-broker</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>
</project>

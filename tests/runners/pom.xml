<?xml version="1.0" encoding="UTF-8"?>
<!--
  Beam's job server for Flink (-P flink) or Spark (-P spark), put together from Beam's runner library: a jar that names
  the main class, and its dependencies in lib/. Beam also publishes this as one large jar, which not every mirror has.
-->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>shardwright</groupId>
  <artifactId>job-server</artifactId>
  <version>0</version>

  <properties>
    <beam.version>2.77.0</beam.version>
    <spark.version>3.5.7</spark.version>
  </properties>

  <profiles>
    <profile>
      <id>flink</id>
      <properties>
        <main>org.apache.beam.runners.flink.FlinkJobServerDriver</main>
      </properties>
      <dependencies>
        <dependency>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-runners-flink-1.20</artifactId>
          <version>${beam.version}</version>
        </dependency>
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-simple</artifactId>
          <version>2.0.16</version>
        </dependency>
      </dependencies>
    </profile>
    <profile>
      <id>spark</id>
      <properties>
        <main>org.apache.beam.runners.spark.SparkJobServerDriver</main>
      </properties>
      <!-- Spark's Scala module takes no other Jackson. -->
      <dependencyManagement>
        <dependencies>
          <dependency>
            <groupId>com.fasterxml.jackson</groupId>
            <artifactId>jackson-bom</artifactId>
            <version>2.15.2</version>
            <type>pom</type>
            <scope>import</scope>
          </dependency>
        </dependencies>
      </dependencyManagement>
      <dependencies>
        <!-- Spark comes first, so that its versions of the shared libraries win. -->
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-core_2.12</artifactId>
          <version>${spark.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.spark</groupId>
          <artifactId>spark-streaming_2.12</artifactId>
          <version>${spark.version}</version>
        </dependency>
        <dependency>
          <groupId>org.apache.beam</groupId>
          <artifactId>beam-runners-spark-3</artifactId>
          <version>${beam.version}</version>
          <exclusions>
            <exclusion>
              <groupId>org.apache.spark</groupId>
              <artifactId>*</artifactId>
            </exclusion>
          </exclusions>
        </dependency>
      </dependencies>
    </profile>
  </profiles>

  <build>
    <directory>${into}</directory>
    <finalName>job-server</finalName>
    <defaultGoal>dependency:copy-dependencies jar:jar</defaultGoal>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.8.1</version>
        <configuration>
          <outputDirectory>${into}/lib</outputDirectory>
          <includeScope>runtime</includeScope>
        </configuration>
      </plugin>
      <plugin>
        <artifactId>maven-jar-plugin</artifactId>
        <version>3.4.2</version>
        <configuration>
          <archive>
            <manifest>
              <mainClass>${main}</mainClass>
              <addClasspath>true</addClasspath>
              <classpathPrefix>lib/</classpathPrefix>
            </manifest>
          </archive>
        </configuration>
      </plugin>
    </plugins>
  </build>
</project>
